package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn/tarn/internal/test/must"
)

// The scripts have an HTTP server at $BACKEND. It rejects the reading "bad", and adds the
// others to the file "received". While the file "away" exists it only adds a line to "tries".
func TestForwardingScripts(t *testing.T) {
	params := scriptParams(t, filepath.Join("testdata", "forward"))
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		add := func(name string, data []byte) {
			f := must.Get(os.OpenFile(filepath.Join(env.WorkDir, name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
			defer f.Close()
			must.Get(f.Write(data))
		}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body := must.Get(io.ReadAll(r.Body))
			switch _, err := os.Stat(filepath.Join(env.WorkDir, "away")); {
			case err == nil:
				add("tries", []byte("refused\n"))
				w.WriteHeader(http.StatusServiceUnavailable)
			case bytes.Contains(body, []byte(`"data":"bad"`)):
				w.WriteHeader(http.StatusBadRequest)
			default:
				add("received", body)
			}
		}))
		env.Defer(server.Close)
		env.Setenv("BACKEND", server.URL)
		return setup(env)
	}
	testscript.Run(t, params)
}
