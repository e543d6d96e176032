package feed

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/cbor"
)

// A Reading is an entry of a collection or a version of an object. All but its Data and its
// Seal is the gateway's word. A gateway of the first release tells no Time, Writer or
// ContentFormat.
type Reading struct {
	// ID is 32 hexadecimal digits that stay the same whenever this reading comes again:
	// after a crash or a restore, to another reader, and whether it is opened or not.
	ID   string
	Name string
	// Entry is the ID that the writer gave it in its collection, and is empty for an object.
	Entry string
	// Cursor is its place in this feed. A restore may change it, so a repeat shows only by ID.
	Cursor uint64
	// Time is when the gateway stored it, which after an outage is later than it was measured.
	Time time.Time
	// Writer is the fingerprint of the credential that sent it.
	Writer        gateway.Owner
	ContentFormat gateway.Format
	Data          []byte
	// Sealed reports that Data is still sealed, as it is for a Reader without Keys.
	Sealed bool
	// Seal says what protected the Data, if it has been opened.
	Seal Seal
	// Rejected marks a notice, which has the facts of a reading that a [Sink] has rejected, an
	// ID of its own, and no Data. The reading is still at the gateway.
	Rejected bool
}

// notice returns what stands for r once it has been rejected. Its ID differs, so that a backend
// does not drop the reading as a repeat if that is sent again.
func (r Reading) notice() Reading {
	digest := sha256.Sum256([]byte("tarn notice id" + r.ID))
	r.ID, r.Data, r.Sealed, r.Rejected = hex.EncodeToString(digest[:16]), nil, false, true
	return r
}

// A Seal describes how a reading was sealed or signed.
type Seal struct {
	abe.Info
	Kind abe.Kind
	// Series is set for a reading of a series, even if that did not open.
	Series abe.SeriesID
	// Signature is nil unless one was required, and has verified.
	Signature *abe.Signature
}

// readingOf returns an item as it is stored.
func readingOf(item gateway.Item) Reading {
	kind, _ := abe.KindOf(item.Data)
	r := Reading{
		Name: item.Name, Entry: item.ID, Cursor: item.Place.Cursor, Time: item.Time, Writer: item.Writer,
		ContentFormat: item.Format, Data: item.Data,
		Sealed: kind == abe.KindObject || kind == abe.KindSignedObject || kind == abe.KindSeries || item.IsReading(),
	}
	// A writer may use an ID again once its entry is gone, so the time is a part of what
	// an entry is. A header may be fetched without its time, and is never used again.
	if kind == abe.KindSeries {
		item.Time = time.Time{}
	}
	facts := cbor.AppendBytes(cbor.AppendText(nil, "tarn reading id"), []byte(item.Name))
	facts = cbor.AppendBytes(cbor.AppendBytes(facts, []byte(item.ID)), item.Version[:])
	digest := sha256.New()
	digest.Write(cbor.AppendTime(facts, item.Time))
	digest.Write(item.Data)
	r.ID = hex.EncodeToString(digest.Sum(nil)[:16])
	return r
}

// A jsonReading is the form that docs/formats.md gives.
type jsonReading struct {
	ID            string  `json:"id"`
	Name          string  `json:"name"`
	NameBase64    []byte  `json:"name_base64,omitempty"`
	Cursor        uint64  `json:"cursor,omitempty"`
	Time          string  `json:"time,omitempty"`
	Writer        string  `json:"writer,omitempty"`
	ContentFormat *uint16 `json:"content_format,omitempty"`
	Sealed        bool    `json:"sealed,omitempty"`
	Rejected      bool    `json:"rejected,omitempty"`
	Data          *string `json:"data,omitempty"`
	DataBase64    []byte  `json:"data_base64,omitempty"`
}

// timeLayout is RFC 3339 with a fixed width, so that times sort as text.
const timeLayout = "2006-01-02T15:04:05.000Z"

// MarshalJSON returns the line that "tarn initiator get --json" prints, without its newline.
func (r Reading) MarshalJSON() ([]byte, error) {
	j := jsonReading{ID: r.ID, Name: r.Name, Cursor: r.Cursor, Sealed: r.Sealed, Rejected: r.Rejected}
	if !utf8.ValidString(r.Name) { // JSON would make two such names look the same
		j.NameBase64 = []byte(r.Name)
	}
	if !r.Time.IsZero() {
		j.Time = r.Time.UTC().Format(timeLayout)
	}
	if r.Writer != (gateway.Owner{}) {
		j.Writer = r.Writer.String()
	}
	if r.ContentFormat.Stated {
		j.ContentFormat = &r.ContentFormat.Number
	}
	switch {
	case r.Rejected:
	case isText(r.Data):
		j.Data = new(string(r.Data))
	default:
		j.DataBase64 = r.Data
	}
	return json.Marshal(j)
}

// isText reports UTF-8 without control characters, other than tabs and the ends of lines.
func isText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool {
		return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r'
	})
}

// UnmarshalJSON reverses MarshalJSON, for a backend that is written in Go. A line has no
// Entry or Seal, so those are left empty.
func (r *Reading) UnmarshalJSON(line []byte) (err error) {
	var j jsonReading
	if err := json.Unmarshal(line, &j); err != nil {
		return err
	}
	if !j.Rejected && (j.Data == nil) == (j.DataBase64 == nil) {
		return errors.New(`a reading has either "data" or "data_base64"`)
	}
	*r = Reading{ID: j.ID, Name: j.Name, Cursor: j.Cursor, Sealed: j.Sealed, Rejected: j.Rejected, Data: j.DataBase64}
	if j.Data != nil {
		r.Data = []byte(*j.Data)
	}
	if j.NameBase64 != nil {
		r.Name = string(j.NameBase64)
	}
	if j.ContentFormat != nil {
		r.ContentFormat = gateway.Format{Number: *j.ContentFormat, Stated: true}
	}
	if j.Writer != "" {
		writer, err := hex.DecodeString(j.Writer)
		if err != nil || len(writer) != len(r.Writer) {
			return fmt.Errorf("the writer %.80q is not a fingerprint", j.Writer)
		}
		r.Writer = gateway.Owner(writer)
	}
	if j.Time != "" {
		r.Time, err = time.Parse(time.RFC3339, j.Time)
	}
	return err
}
