package event

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestFloodOfLinesIsCutAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := RateLimited(slog.New(slog.NewTextHandler(&out, nil)))
		for range linesPerSecond + 80 {
			log.Debug("below the level")
			log.Warn("flood")
		}
		time.Sleep(time.Second)
		log.Warn("first")
		log.Warn("second")

		lines := strings.Split(strings.TrimSpace(out.String()), "\n")
		if len(lines) != linesPerSecond+2 {
			t.Fatalf("%d lines were written", len(lines))
		}
		if after := lines[linesPerSecond:]; !strings.HasSuffix(after[0], "msg=first lines_omitted=80") || !strings.HasSuffix(after[1], "msg=second") {
			t.Errorf("the flood was followed by %q", after)
		}
	})
}
