package main

import (
	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/cmd/tarn/internal/export"
	"github.com/tarn/tarn/cmd/tarn/internal/progress"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
)

func (f *exportFlags) blob(path string) ([]byte, error) {
	device, err := f.device(path)
	if err != nil {
		return nil, err
	}
	blob, err := device.Blob()
	if err != nil {
		return nil, err
	}
	remarkf("%s for the device %v, with its secret key", progress.Bytes(int64(len(blob))), device.Key)
	const largeSlice = 8 << 10
	if len(device.Public) > largeSlice {
		remarkf(`the device needs RAM for the whole public key; "tarn abe public --policy" makes a smaller one`)
	}
	return blob, nil
}

func (f *exportFlags) goSource(path string) ([]byte, error) {
	blob, err := f.blob(path)
	if err != nil {
		return nil, err
	}
	source, err := export.GoSource(f.pkg, blob)
	return source, withStatus(err, exitUsage)
}

func (f *exportFlags) device(path string) (d export.Device, err error) {
	if f.trust == nil {
		return d, usagef("a device needs --trust, with its gateway's credential")
	}
	d.Key, err = keyfile.LoadKey(path)
	if err != nil {
		return d, err
	}
	d.Trust, err = keyfile.LoadTrust(f.trust...)
	if err != nil || f.public == "" {
		return d, err
	}
	to, err := parseAddress(abe.ByPolicy, f.seal)
	if err != nil {
		return d, err
	}
	keys, err := loadABEKeys([]string{f.public}, func(file []byte, schemes ...abe.Scheme) (abe.PublicKey, error) {
		d.Public = file // A pipe can be read only once.
		return abe.ParsePublicKey(file, schemes...)
	}, publicKeyHint)
	if err != nil {
		return d, err
	}
	d.Policy, d.PublicKey = to.Policy, keys[0]
	return d, nil
}
