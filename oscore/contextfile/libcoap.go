package contextfile

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tarn/tarn/internal/file/wholefile"
	"github.com/tarn/tarn/internal/text/decode"
)

// libcoapFiles are a configuration in the format of coap-oscore-conf(5), and the
// files that hold its sequence number.
//
// libcoap's sequence file may be anywhere, and a user may leave its name out or
// mistype it. So the configuration has a record of its own, and a list of the
// files that it has shared with libcoap. All are read, and all are written.
// Their paths are resolved.
type libcoapFiles struct {
	config  string
	shared  []string // the files that libcoap may use, the one that the user named first
	records []string // those and the configuration's own

	newList *sharedList // what is still to be saved, or nil
}

func newLibcoapFiles(config, named string) (*libcoapFiles, error) {
	l, own := &libcoapFiles{config: config}, resolve(resolve(config)+".seq")
	if named != "" {
		named = resolve(named)
		l.shared = []string{named}
	}
	homes := []string{own}
	// A configuration that was moved, and left a link, has its record beside the link.
	if left := resolve(config + ".seq"); exists(left) && !sameName(left, own) {
		homes, l.shared = append(homes, left), appendNew(l.shared, left)
	}
	for _, home := range homes {
		if err := l.addListed(home+".shared", named); err != nil {
			return nil, err
		}
	}
	// A record that exists is never passed over: it would go stale.
	if named != "" && !exists(own) && readOnly(filepath.Dir(own)) {
		l.records = l.shared
		return l, checkRegular(named)
	}
	if named != "" || len(homes) > 1 {
		l.newList = &sharedList{own + ".shared", l.shared}
	}
	l.records = appendNew(slices.Clone(l.shared), own)
	return l, checkRegular(l.records[0])
}

// addListed adds the files of the list at path. Only a named file that is new to
// the list can stand in for one that is gone.
func (l *libcoapFiles) addListed(path, named string) error {
	list, err := readSharedList(path)
	if err != nil {
		return err
	}
	for _, file := range list.files {
		switch {
		case exists(file):
			l.shared = appendNew(l.shared, file)
		case named == "" || !exists(named) || containsName(list.files, named):
			return fmt.Errorf("%s was used with the sequence file %s, which is gone; give its new place as CONF,SEQ, or remove %s if libcoap has not used it since",
				l.config, file, path)
		}
	}
	return nil
}

func containsName(paths []string, path string) bool {
	return slices.ContainsFunc(paths, func(p string) bool { return sameName(p, path) })
}

func appendNew(paths []string, path string) []string {
	if containsName(paths, path) {
		return paths
	}
	return append(paths, path)
}

func (l *libcoapFiles) locks() (paths []string) {
	for _, path := range l.records {
		paths = append(paths, path+".lock")
	}
	return paths
}

func (l *libcoapFiles) load() (s state, used bool, err error) {
	for _, path := range l.records {
		text, found, err := readOptional(path)
		if err != nil {
			return s, false, err
		}
		used = used || found
		// libcoap leaves its file empty until it has sent a number. Any other
		// empty file has lost its number.
		if text = bytes.TrimSpace(text); !found || len(text) == 0 && slices.Contains(l.shared, path) {
			continue
		}
		n, err := parseSequence(string(text))
		if err != nil {
			return s, false, fmt.Errorf("%s: %w", path, err)
		}
		s.next = max(s.next, n)
	}
	s.windowLost = used
	return s, used, nil
}

func (l *libcoapFiles) store(next uint64) error {
	for _, path := range l.records {
		if err := writeRecord(path, fmt.Appendf(nil, "%d\n", next)); err != nil {
			return err
		}
	}
	if l.newList != nil {
		if err := l.newList.write(); err != nil {
			return err
		}
		l.newList = nil
	}
	return nil
}

func (l *libcoapFiles) settings() (settings, error) {
	raw, err := wholefile.Read(l.config, maxFileSize)
	if err != nil {
		return settings{}, err
	}
	text, err := decode.Text(raw)
	if err != nil {
		return settings{}, fmt.Errorf("%s: %w", l.config, err)
	}
	s, err := parseLibcoap(string(text))
	if err == nil {
		err = checkLibcoapAgrees(raw, s)
	}
	if err != nil {
		return settings{}, fmt.Errorf("%s: %w", l.config, err)
	}
	return s, nil
}
