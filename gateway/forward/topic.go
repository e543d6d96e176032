package forward

import (
	"cmp"
	"errors"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	defaultTopic = "tarn"
	maxBaseSize  = 1024
	// maxLevels keeps a name from making a topic that a broker refuses. Mosquitto takes 200 levels.
	maxLevels = 64
)

// baseTopic returns the start of every topic, which is the path of the broker's URL.
func baseTopic(u *url.URL) (string, error) {
	base := cmp.Or(strings.TrimSuffix(strings.TrimPrefix(u.Path, "/"), "/"), defaultTopic)
	// MQTT 5.0, Sections 1.5.4 and 4.7.
	if u.RawQuery != "" || strings.ContainsAny(base, "+#") || len(base) > maxBaseSize ||
		!utf8.ValidString(base) || strings.ContainsFunc(base, unicode.IsControl) {
		return "", errors.New("the path of a broker's URL starts each topic, so it is plain text without +, # or a query")
	}
	return base, nil
}

// topicOf returns a topic of its own for each name. Every byte but a letter, a digit or one of
// "-._~/" is percent-encoded, so that none is a wildcard, a NUL or a part of invalid UTF-8.
func topicOf(base, name string) string {
	levels := strings.SplitN(name, "/", maxLevels)
	for i, level := range levels {
		levels[i] = strings.ReplaceAll(url.QueryEscape(level), "+", "%20")
	}
	return base + "/" + strings.Join(levels, "/")
}
