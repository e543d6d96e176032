package responder

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/edhoc/cred/keyfile"
	"github.com/tarn/tarn/internal/file/wholefile"
	"github.com/tarn/tarn/internal/text/units"
	"github.com/tarn/tarn/responder/internal/tomlfile"
)

const (
	// fileVersion is the version of the file's format that this program reads.
	fileVersion = 1
	// maxFile has room for a rule for each device of a large fleet.
	maxFile = 64 << 20
)

// A file is a Config, with the parts that TOML writes in another shape.
type file struct {
	Config
	Version int           `toml:"version"`
	State   *string       `toml:"state"`
	Access  []accessTable `toml:"access"`
	Quotas  []quotaTable  `toml:"quota"`
}

// ReadConfig returns the [Defaults] as a TOML file changes them. Paths in the
// file are relative to its folder. An unknown key is an error.
func ReadConfig(path string) (Config, error) {
	if path == "" {
		return Config{}, endpoint.Invalid("--config cannot be empty")
	}
	text, err := wholefile.ReadText(path, maxFile)
	if err != nil {
		return Config{}, err
	}
	if kind := otherKind(text); kind != "" {
		return Config{}, fmt.Errorf("%s holds %s, where a configuration in TOML belongs", path, kind)
	}
	f := file{Config: Defaults(), Version: fileVersion}
	if err := tomlfile.Decode(path, text, &f); err != nil {
		return Config{}, err
	}
	c, err := f.config(filepath.Dir(path))
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	c.warnings = append(c.warnings, zeroLimits(text)...)
	return c, nil
}

func (f file) config(dir string) (c Config, err error) {
	if f.Version != fileVersion {
		return c, fmt.Errorf("its version is %d, where this program reads %d", f.Version, fileVersion)
	}
	c = f.Config
	c.State = orZero(f.State)
	c.warnings = c.rebase(dir)
	if setToZero(f.State) {
		c.warnings = append(c.warnings, "state is empty, which stands for "+Defaults().State)
	}
	c.State = cmp.Or(c.State, Defaults().State)

	access, accessErr := grants(f.Access)
	quotas, quotaErr := allowances(f.Quotas)
	c.Access, c.Quotas = access, quotas
	return c, cmp.Or(accessErr, quotaErr, c.rules().Validate())
}

// zeroLimits warns of each limit that is written as zero. That stands for the
// default, but reads like "none allowed" or "no limit".
func zeroLimits(text []byte) (warnings []string) {
	var written struct{ Limits map[string]units.Size }
	_ = toml.Unmarshal(text, &written) // it has been decoded once already
	for _, key := range slices.Sorted(maps.Keys(written.Limits)) {
		if written.Limits[key] == 0 {
			warnings = append(warnings, fmt.Sprintf("limits: %s = 0 stands for its default; it neither forbids nor lifts anything", key))
		}
	}
	return warnings
}

// otherKind names the files that are given for a configuration by mistake.
func otherKind(text []byte) string {
	switch text = bytes.TrimSpace(text); {
	case bytes.HasPrefix(text, []byte("-----BEGIN ")):
		return "a key or a credential"
	case bytes.HasPrefix(text, []byte("{")):
		return "JSON"
	}
	return ""
}

// rebase makes the paths of c relative to dir, and warns of those written for a shell.
func (c *Config) rebase(dir string) (warnings []string) {
	from := func(path string) string {
		if path == "~" || strings.HasPrefix(path, "~/") || strings.HasPrefix(path, "$") || strings.Contains(path, "${") {
			warnings = append(warnings, fmt.Sprintf("the path %q is taken as it is written; ~ and variables are not expanded", path))
		}
		if path == "" || filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	for _, path := range []*string{&c.State, &c.Authority, &c.NATS.Credentials, &c.NATS.CA, &c.NATS.Certificate, &c.NATS.Key} {
		*path = from(*path)
	}
	for _, paths := range [][]string{c.Keys, c.OldKeys, c.Issuer} {
		for i, path := range paths {
			paths[i] = from(path)
		}
	}
	for i, entry := range c.Distrust {
		if _, isFingerprint := keyfile.ParseFingerprint(entry); !isFingerprint {
			c.Distrust[i] = from(entry)
		}
	}
	for i, entry := range c.Trust {
		path, declared := strings.CutPrefix(entry, keyfile.CAPrefix)
		c.Trust[i] = from(path)
		if declared {
			c.Trust[i] = keyfile.CAPrefix + c.Trust[i]
		} else if strings.HasPrefix(c.Trust[i], keyfile.CAPrefix) { // only the name of a file or folder
			c.Trust[i] = "./" + c.Trust[i]
		}
	}
	for i, pair := range c.Contexts {
		context, sequence, paired := strings.Cut(pair, ",")
		c.Contexts[i] = from(context)
		if paired {
			c.Contexts[i] += "," + from(sequence)
		}
	}
	return warnings
}
