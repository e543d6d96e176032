// Package mark sorts errors into kinds without lengthening what they say.
package mark

// As returns an error with the text of err, which errors.Is also takes for kind.
func As(err, kind error) error { return marked{err, kind} }

type marked struct {
	error
	kind error
}

func (m marked) Unwrap() []error { return []error{m.error, m.kind} }
