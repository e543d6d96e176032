package gateway

import (
	"context"
	"errors"

	"github.com/tarn/tarn/abe"
)

// A Parcel is an entry on its way to a collection. Its ID is fixed, so it is stored once
// however often it is sent.
type Parcel struct {
	ID   string
	Data []byte
	// Header is that of the series, if Data is a sealed reading.
	Header []byte
}

// NewParcel returns a parcel of data under a random ID.
func NewParcel(data []byte) Parcel { return Parcel{ID: NewID(), Data: data} }

// ParcelOf returns the parcel of a sealed reading.
func ParcelOf(r abe.SealedReading) Parcel {
	id, _, _ := readingID(r.Data)
	return Parcel{ID: id, Data: r.Data, Header: r.Header}
}

func (p Parcel) isReading() bool { return len(p.Header) > 0 }

// Deliver posts parcels in order, in as few requests as the gateway allows, and waits out
// outages as the client's [coap.Patience] says. It returns how many were acknowledged.
// An error is about the next parcel, and unless it is an [*UnconfirmedError] no later one
// is stored.
func (c *Collection) Deliver(ctx context.Context, parcels ...Parcel) (delivered int, _ error) {
	doubted := 0 // some try may have stored the parcels up to here
	for delivered < len(parcels) {
		err := c.Client.Retry(ctx, func() error {
			n, err := c.postParcels(ctx, parcels[delivered:])
			delivered += n
			if doubt, ok := errors.AsType[*UnconfirmedError](err); ok {
				doubted = max(doubted, delivered+doubt.Entries)
			}
			if n > 0 {
				return nil // any outage is over, and a failure that lasts will come again
			}
			return err
		})
		if err != nil && doubted > delivered {
			return delivered, &UnconfirmedError{Err: err, Entries: doubted - delivered}
		} else if err != nil {
			return delivered, err
		}
	}
	return delivered, nil
}

// postParcels posts the first parcels, as far as they are all readings or all not.
func (c *Collection) postParcels(ctx context.Context, parcels []Parcel) (int, error) {
	var entries []Entry
	var readings []abe.SealedReading
	for _, p := range parcels {
		if p.isReading() != parcels[0].isReading() {
			break
		}
		if p.isReading() {
			series, number, _ := abe.IdentifyReading(p.Data)
			readings = append(readings, abe.SealedReading{Series: series, Number: number, Data: p.Data, Header: p.Header})
		} else {
			entries = append(entries, Entry{ID: p.ID, Data: p.Data})
		}
	}
	if len(readings) > 0 {
		return c.PostReadings(ctx, readings)
	}
	return c.PostAll(ctx, entries)
}
