package outbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/cbor"
)

// A sheet is the content of one file; docs/formats.md has its format. Each of its records has
// a checksum, so damage costs only the readings that it touches, or whose header it does.
type sheet struct {
	label
	parcels []gateway.Parcel
}

// A label says where a sheet's parcels go.
type label struct {
	collection string
	format     gateway.Format
}

const (
	magic   = "tarn outbox"
	version = 1

	// sheetTarget is the size of the parcels at which a sheet is full. Each addition writes
	// the whole sheet again, while small sheets would waste most of their blocks.
	sheetTarget  = 16 << 10
	maxSheetSize = 4 * gateway.MaxEntrySize
)

// The kinds of record.
const (
	labelRecord = iota
	entryRecord
	headerRecord
	readingRecord
)

var errDamaged = errors.New("the file is damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli))
}

// checkParcel refuses what no gateway would take, while its writer can still be told.
func checkParcel(p gateway.Parcel) error {
	series, _, isReading := abe.IdentifyReading(p.Data)
	switch begun, _ := abe.IdentifyHeader(p.Header); {
	case max(len(p.Data), len(p.Header)) > gateway.MaxEntrySize:
		return fmt.Errorf("%d bytes are over the limit of %d for an entry", max(len(p.Data), len(p.Header)), gateway.MaxEntrySize)
	case p.ID == "" || len(p.ID) > gateway.MaxIDSize:
		return fmt.Errorf("an entry's id has 1 to %d bytes", gateway.MaxIDSize)
	case len(p.Header) > 0 && (!isReading || series != begun):
		return errors.New("the reading is not of the series that its header begins")
	}
	return nil
}

// A draft is a sheet as it is written. A copy can be added to without changing what the
// original encodes, as long as only one of the two is added to afterwards.
type draft struct {
	label
	records []byte
	count   int    // of parcels
	header  []byte // the last that records has
	opening int    // the size of the first record, if that is a header
}

func (d *draft) add(p gateway.Parcel) {
	d.count++
	if len(p.Header) == 0 {
		d.records = appendRecord(d.records, cbor.AppendBytes(cbor.AppendBytes([]byte{entryRecord}, []byte(p.ID)), p.Data))
		return
	}
	if !bytes.Equal(p.Header, d.header) {
		d.records, d.header = appendRecord(d.records, cbor.AppendBytes([]byte{headerRecord}, p.Header)), p.Header
		if d.count == 1 {
			d.opening = len(d.records)
		}
	}
	d.records = appendRecord(d.records, cbor.AppendBytes([]byte{readingRecord}, p.Data))
}

// full leaves the first header out, or a large one would be kept again for each reading.
func (d *draft) full() bool { return len(d.records)-d.opening >= sheetTarget }

func (d *draft) size() int64 { return int64(len(d.labelRecord()) + len(d.records)) }

func (d *draft) encode() []byte { return append(d.labelRecord(), d.records...) }

func (d *draft) labelRecord() []byte {
	b := cbor.AppendUint(cbor.AppendText([]byte{labelRecord}, magic), version)
	b = cbor.AppendUint(cbor.AppendBytes(b, []byte(d.collection)), uint64(d.count))
	if d.format.Stated {
		b = cbor.AppendUint(b, uint64(d.format.Number))
	}
	return appendRecord(nil, b)
}

func appendRecord(b, body []byte) []byte {
	return cbor.AppendBytes(cbor.AppendBytes(cbor.AppendArray(b, 2), checksum(body)), body)
}

// cutRecord returns the body of the record at the start of data, or nil if no whole one is there.
func cutRecord(data []byte) (body, rest []byte) {
	r := cbor.NewReader(data)
	r.FixedArray(2)
	sum, body := r.FixedBytes(crc32.Size), r.Bytes()
	if r.Err() != nil || !bytes.Equal(sum, checksum(body)) {
		return nil, data
	}
	return body, r.Rest()
}

// recordStart is the heads of a record's array and checksum.
var recordStart = []byte{0x82, 0x44}

// decodeSheet returns the parcels that are whole, with errDamaged unless that is all of them.
func decodeSheet(data []byte) (sheet, error) {
	d := sheetDecoder{count: -1}
	damaged := false
	for len(data) > 0 {
		body, rest := cutRecord(data)
		if len(body) == 0 {
			damaged, rest = true, nil
			if next := bytes.Index(data[1:], recordStart); next >= 0 {
				rest = data[1+next:]
			}
		} else if err := d.record(cbor.NewReader(body)); errors.Is(err, errDamaged) {
			damaged = true
		} else if err != nil {
			return sheet{}, err
		}
		data = rest
	}
	if damaged || d.count != len(d.parcels) {
		return d.sheet, errDamaged
	}
	return d.sheet, nil
}

type sheetDecoder struct {
	sheet
	count  int    // as the label gives it
	header []byte // the latest
}

func (d *sheetDecoder) record(r *cbor.Reader) error {
	var p gateway.Parcel
	switch r.Uint() {
	case labelRecord:
		return d.readLabel(r)
	case headerRecord:
		d.header = r.Bytes()
		return nil // its readings show whether it is right
	case entryRecord:
		p = gateway.Parcel{ID: string(r.Bytes()), Data: r.Bytes()}
	case readingRecord:
		if len(d.header) > 0 {
			p = gateway.ParcelOf(abe.SealedReading{Data: r.Bytes(), Header: d.header})
		}
	}
	if r.Close() != nil || checkParcel(p) != nil {
		return errDamaged
	}
	d.parcels = append(d.parcels, p)
	return nil
}

func (d *sheetDecoder) readLabel(r *cbor.Reader) error {
	if r.Text() != magic || d.count >= 0 {
		return errDamaged
	}
	if v := r.Uint(); v != version {
		return fmt.Errorf("it has format version %d, and this program reads version %d", v, version)
	}
	l, count := label{collection: string(r.Bytes())}, r.Uint()
	var format uint64
	if r.Peek() != cbor.End {
		format = r.Uint()
		l.format = gateway.Format{Number: uint16(format), Stated: true}
	}
	if r.Close() != nil || count > maxSheetSize || format > math.MaxUint16 {
		return errDamaged
	}
	d.label, d.count = l, int(count)
	return nil
}
