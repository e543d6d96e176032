// Package handover finds the pairs of old and new credentials that "tarn admin transfer" is given.
package handover

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/tarn/tarn/cmd/tarn/internal/devicelist"
	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/text/decode"
)

// ErrSameKey reports two credentials that have one fingerprint.
var ErrSameKey = errors.New("both have the same key, as after a renewal, so the names are the new one's already")

// One returns the handover between two credentials. Each is a file, a fingerprint, or
// "oscore:" and the name of a fixed context.
func One(from, to string) (h gateway.Handover, err error) {
	h.From, h.FromName, err = resolve(from)
	if err != nil {
		return h, err
	}
	h.To, h.ToName, err = resolve(to)
	if err != nil {
		return h, err
	}
	if h.From == h.To {
		return h, ErrSameKey
	}
	return h, nil
}

func resolve(text string) (_ gateway.Owner, name string, _ error) {
	id := strings.TrimPrefix(strings.TrimSpace(text), "id:") // as in an access rule
	if name, ok := strings.CutPrefix(id, "oscore:"); ok && name != "" {
		return gateway.OwnerOf(id), name, nil
	}
	fingerprint, notHex := decode.Hex(id)
	if notHex == nil && len(fingerprint) == len(gateway.Owner{}) {
		return gateway.Owner(fingerprint), "", nil
	}
	if _, err := os.Stat(text); err != nil && notHex == nil {
		return gateway.Owner{}, "", fmt.Errorf("%q is no file, and a fingerprint has %d digits", text, 2*len(gateway.Owner{}))
	}
	c, err := devicelist.LoadCredential(text)
	if err != nil {
		return gateway.Owner{}, "", err
	}
	return gateway.Owner(c.Fingerprint()), c.Name(), nil
}

// ByName pairs the credentials of two folders by the names in them. It also returns
// the names in from for which to has no other key.
func ByName(from, to string) (handovers []gateway.Handover, left []string, _ error) {
	old, err := devicelist.LoadCredentials(from)
	if err != nil {
		return nil, nil, err
	}
	fresh, err := devicelist.LoadCredentials(to)
	if err != nil {
		return nil, nil, err
	}
	for _, c := range old.All {
		successor, err := fresh.Named(c.Name())
		if errors.Is(err, devicelist.ErrNoCredential) || err == nil && successor.Fingerprint() == c.Fingerprint() {
			left = append(left, c.Name())
			continue
		} else if err != nil {
			return nil, nil, err
		}
		if _, err := old.Named(c.Name()); err != nil { // they may be two devices
			return nil, nil, err
		}
		handovers = append(handovers, between(c, successor))
	}
	if len(handovers) == 0 {
		return nil, nil, fmt.Errorf("no credential in %s has one of the same name and another key in %s", from, to)
	}
	return handovers, left, nil
}

func between(from, to *cred.Credential) gateway.Handover {
	return gateway.Handover{From: gateway.Owner(from.Fingerprint()), To: gateway.Owner(to.Fingerprint()), FromName: from.Name(), ToName: to.Name()}
}

// Columns are those of a list of handovers.
var Columns = []devicelist.Column{{Headings: []string{"from", "old"}}, {Headings: []string{"to", "new"}}}

// FromRows is One for each row of a list. The error is a [*devicelist.Faults].
func FromRows(rows []devicelist.Row) (handovers []gateway.Handover, _ error) {
	var faults devicelist.Faults
	for _, row := range rows {
		h, err := One(row.Cells[0], row.Cells[1])
		faults.Add(row.Line, err)
		handovers = append(handovers, h)
	}
	return handovers, faults.Err()
}
