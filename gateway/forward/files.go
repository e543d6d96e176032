package forward

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/tarn/tarn/internal/file/wholefile"
)

const (
	maxPEMSize    = 4 << 20
	maxSecretSize = 32 << 10
)

// A fileError is a local fault that came to light while connecting.
type fileError struct{ error }

func (e fileError) Unwrap() error { return e.error }

func (o Options) tlsConfig(host string) (*tls.Config, error) {
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if o.CAFile != "" {
		pem, err := wholefile.ReadText(o.CAFile, maxPEMSize)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no certificate in PEM", o.CAFile)
		}
	}
	if o.CertFile == "" && o.KeyFile == "" {
		return config, nil
	}
	if o.CertFile == "" || o.KeyFile == "" {
		return nil, errors.New("a client's certificate and its key go together")
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		certificate, err := o.clientCertificate()
		if err != nil {
			return nil, fileError{err}
		}
		return certificate, nil
	}
	_, err := o.clientCertificate()
	return config, err
}

func (o Options) clientCertificate() (*tls.Certificate, error) {
	chain, err := wholefile.ReadText(o.CertFile, maxPEMSize)
	if err != nil {
		return nil, err
	}
	key, err := wholefile.ReadText(o.KeyFile, maxPEMSize)
	if err != nil {
		return nil, err
	}
	defer clear(key)
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", o.CertFile, o.KeyFile, err)
	}
	return &certificate, nil
}

// login returns nothing if there is no LoginFile.
func (o Options) login() (user, password string, _ error) {
	if o.LoginFile == "" {
		return "", "", nil
	}
	line, err := readLine(o.LoginFile)
	if err != nil {
		return "", "", err
	}
	user, password, ok := strings.Cut(line, ":")
	if !ok || user == "" {
		return "", "", fmt.Errorf("%s should hold USER:PASSWORD", o.LoginFile)
	}
	return user, password, nil
}

// readLine returns a file's only line, without the space around it.
func readLine(path string) (string, error) {
	text, err := wholefile.ReadText(path, maxSecretSize)
	if err != nil {
		return "", err
	}
	line := strings.TrimSpace(string(text))
	if line == "" || strings.ContainsFunc(line, unicode.IsControl) {
		return "", fmt.Errorf("%s should hold one line of text", path)
	}
	return line, nil
}
