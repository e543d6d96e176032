package jetstream

import (
	"encoding/base64"
	"encoding/hex"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/store/internal/record"
)

// A record travels in a header, which leaves the payload to the sealed object
// itself. Kind, Owner and Body repeat parts of it for subscribers.
const (
	recordHeader = "Tarn-Record"
	kindHeader   = "Tarn-Kind"
	ownerHeader  = "Tarn-Owner"
	bodyHeader   = "Tarn-Body"
)

// These are beside the record, so that a gateway of the first release can still read that.
const (
	overheadHeader = "Tarn-Overhead"
	formatHeader   = "Tarn-Content-Format"
	writersHeader  = "Tarn-Writers"
)

func setRecord(m *nats.Msg, owner gateway.Owner, encoded []byte) {
	m.Header.Set(recordHeader, base64.StdEncoding.EncodeToString(encoded))
	m.Header.Set(ownerHeader, owner.String())
}

// ownerOf returns the zero Owner for a removal by the first release, which names none.
func ownerOf(m *message) (owner gateway.Owner) {
	if decoded, _ := hex.DecodeString(m.Header.Get(ownerHeader)); len(decoded) == len(owner) {
		return gateway.Owner(decoded)
	}
	return owner
}

// recordOf decodes the record in m.
func recordOf[T any](m *message, decode func([]byte) (T, error)) (v T, err error) {
	encoded, err := base64.StdEncoding.DecodeString(m.Header.Get(recordHeader))
	if err == nil {
		v, err = decode(encoded)
	}
	if err != nil {
		return v, damaged(m, err)
	}
	return v, nil
}

func damaged(m *message, cause error) error {
	return final{record.Unavailable(record.Damaged("%s: %w", m.Subject, cause))}
}

func setFormat(m *nats.Msg, f gateway.Format) {
	if f.Stated {
		m.Header.Set(formatHeader, strconv.Itoa(int(f.Number)))
	}
}

func formatOf(m *message) gateway.Format {
	number, err := strconv.ParseUint(m.Header.Get(formatHeader), 10, 16)
	if err != nil {
		return gateway.Format{}
	}
	return gateway.Format{Number: uint16(number), Stated: true}
}

func setHead(m *nats.Msg, h record.Head) {
	setRecord(m, h.Owner, h.Encode())
	setFormat(m, h.Format)
	if h.Writers != "" {
		m.Header.Set(writersHeader, base64.StdEncoding.EncodeToString([]byte(h.Writers)))
	}
}

// headOf reverses setHead.
func headOf(m *message) (record.Head, error) {
	h, err := recordOf(m, record.DecodeHead)
	if err != nil {
		return h, err
	}
	writers, err := base64.StdEncoding.DecodeString(m.Header.Get(writersHeader))
	if err != nil {
		return h, damaged(m, err)
	}
	h.Format, h.Writers = formatOf(m), gateway.Writers(writers)
	return h, nil
}
