package contacts

import (
	"fmt"

	"github.com/tarn/tarn/edhoc/cred"
	"github.com/tarn/tarn/internal/cbor"
)

// format starts the stored form, which docs/formats.md describes.
const format = "tarn peers 1"

// maxSize is more than a full Table takes.
const maxSize = MaxPeers * (maxName + maxChain + 512)

func encode(contacts []Contact) []byte {
	b := cbor.AppendArray(cbor.AppendText(nil, format), len(contacts))
	for _, c := range contacts {
		b = cbor.AppendTime(cbor.AppendTime(cbor.AppendArray(b, 7), c.Last), c.Expires)
		b = cbor.AppendBytes(b, c.Local[:])
		for _, text := range []string{c.ID, c.Name, c.Profile, string(c.Chain)} {
			b = cbor.AppendBytes(b, []byte(text))
		}
	}
	return b
}

// decode reverses encode. No data is no contacts.
func decode(data []byte) (contacts []Contact, _ error) {
	if len(data) == 0 {
		return nil, nil
	}
	r := cbor.NewReader(data)
	if have := r.Text(); have != format {
		r.Fail(fmt.Errorf("its format is %.32q, where this program reads %q", have, format))
	}
	for n := r.Array(); n > 0 && r.Err() == nil; n-- {
		var c Contact
		r.FixedArray(7)
		c.Last, c.Expires = r.Time(), r.Time()
		c.Local = cred.Fingerprint(r.FixedBytes(len(c.Local)))
		for _, text := range []*string{&c.ID, &c.Name, &c.Profile, (*string)(&c.Chain)} {
			*text = string(r.Bytes())
		}
		contacts = append(contacts, c)
	}
	if err := r.Close(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return contacts, nil
}
