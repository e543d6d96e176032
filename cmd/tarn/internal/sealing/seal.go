package sealing

import (
	"io"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/sig"
)

// A Sealer seals objects to one address.
type Sealer struct {
	To   abe.Address
	Keys []abe.PublicKey
	// Signer is nil to leave the objects unsigned.
	Signer sig.PrivateKey
	// Name is what a signature binds, with the time. If it is empty, neither is bound.
	Name string
	// Version is bound with them.
	Version uint64
	// Clear has Reader only sign, and not seal. To and Keys are then not used.
	Clear bool
}

// Start begins a sealed object in dst.
func (s Sealer) Start(dst io.Writer) (*abe.Writer, error) {
	if s.Signer == nil {
		return abe.Seal(dst, s.To, s.Keys...)
	}
	return abe.SealSigned(dst, s.Signer, s.binding(), s.To, s.Keys...)
}

func (s Sealer) binding() abe.Binding {
	if s.Name == "" {
		return abe.Binding{}
	}
	return abe.Binding{Name: s.Name, Time: time.Now(), Version: s.Version}
}

// Reader returns content as it is to be stored, and the header with which that starts.
func (s Sealer) Reader(content io.Reader) (io.Reader, *abe.Header, error) {
	if s.Clear {
		return abe.Sign(content, s.Signer, s.binding())
	}
	sealed, err := NewReader(content, s.Start)
	if err != nil {
		return nil, nil, err
	}
	return sealed, sealed.Header(), nil
}

// Object seals all of src to dst, and says what protects it.
func (s Sealer) Object(dst io.Writer, src io.Reader) (abe.Info, error) {
	w, err := s.Start(dst)
	if err != nil {
		return abe.Info{}, err
	}
	if _, err := w.ReadFrom(src); err != nil {
		return abe.Info{}, err
	}
	return w.Header().Info, w.Close()
}
