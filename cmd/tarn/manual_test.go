//go:build unix

// The commands of README.md and of every page in docs/ run here, as a reader would paste them.
//
//   - A page's "sh" blocks run in order, in one "sh -e" and one empty folder, with tarn on PATH.
//     $TARN_SRC is the checkout. Blocks of "console" do not run.
//   - A block that begins with a comment that is only a file name, such as "# gateway.toml", is
//     written to that file, without the comment.
//   - The lines of an "output" block must be lines that the "sh" block before it printed, on
//     either stream and in that order. "..." stands for any text in a line.
//   - After a line "tarn responder ... &", which may end in "NAME=$!", the test waits until the
//     responder listens. After "kill -HUP ..." it waits for the reload. Leave the responder's
//     standard error alone for that. Whatever still runs at the end of the page is killed.
//   - Each port, named or implied, is replaced by a free one. A page that names a host other than
//     127.0.0.1 or 0.0.0.0 fails before anything runs.

package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

func TestManual(t *testing.T) {
	tier.OnlyLong(t, "runs hundreds of commands")
	t.Parallel()
	for _, path := range must.Get(filepath.Glob("../../docs/*.md")) {
		page := "docs/" + filepath.Base(path)
		if page == coldchainPage || !strings.Contains(readFromRoot(page), "\n```sh\n") {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			newTerminal(t, t.TempDir()).follow(onOwnPorts(t, fencedBlocks(readFromRoot(page))))
		})
	}
}

func TestREADMECommandsRun(t *testing.T) {
	t.Parallel()
	const testCommand = "go test -vet=off ./..."
	if !strings.Contains(readFromRoot(".ci/run"), "\n"+testCommand+"\n") {
		t.Errorf(".ci/run does not run %q", testCommand)
	}
	// The test binary stands in for what the go command would build.
	built := strings.NewReplacer("go run ./cmd/tarn ", "tarn ", "go install ./cmd/tarn", ":", testCommand, ":")
	term := newTerminal(t, t.TempDir())
	term.follow(onOwnPorts(t, fencedBlocks(built.Replace(readFromRoot("README.md")))))

	// The walk-through prints the reading, which the gateway must not have seen.
	if !strings.Contains(term.printed(0), "\npulse 72\n") {
		t.Error("the walk-through did not print the reading")
	}
	if strings.Contains(string(must.Get(os.ReadFile(filepath.Join(term.dir, "tarn-state", "objects.db")))), "pulse 72") {
		t.Error("the gateway stored the reading in the clear")
	}
}

// A terminal is one shell, with everything that it and its children have printed.
type terminal struct {
	*testing.T
	dir, screen string
	input       *os.File // takes the name of each file of commands
	prompts     *os.File // has a line when one has run
}

// newTerminal starts a shell in dir. Its PATH starts with the folders in bin.
func newTerminal(t *testing.T, dir string, bin ...string) *terminal {
	t.Helper()
	screen := must.Get(os.OpenFile(filepath.Join(t.TempDir(), "screen"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
	defer screen.Close()
	stdin, input, err := os.Pipe()
	must.Succeed(t, err)
	defer stdin.Close()
	prompts, prompt, err := os.Pipe()
	must.Succeed(t, err)
	defer prompt.Close()

	shell := exec.Command("sh", "-ec", `while read -r commands; do . "$commands" </dev/null 3>&-; echo >&3; done`)
	shell.Dir, shell.Stdin, shell.Stdout, shell.Stderr, shell.ExtraFiles = dir, stdin, screen, screen, []*os.File{prompt}
	shell.Env = append(os.Environ(), "PATH="+strings.Join(append(bin, os.Getenv("PATH")), ":"),
		"TARN_SRC="+must.Get(filepath.Abs("../..")), "GORACE=atexit_sleep_ms=0")
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must.Succeed(t, shell.Start())

	term := &terminal{T: t, dir: dir, screen: screen.Name(), input: input, prompts: prompts}
	t.Cleanup(func() {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // The group may be empty.
		_ = shell.Wait()                                      // It was killed.
		input.Close()
		prompts.Close()
		t.Logf("the shell printed:\n%s", term.printed(0))
	})
	return term
}

// printed returns what has been printed after the first bytes.
func (t *terminal) printed(after int) string { return readOrEmpty(t.screen)[after:] }

func (t *terminal) follow(page []block) {
	start := 0 // of what the last block of commands printed
	for _, b := range page {
		switch {
		case b.file != "":
			path := filepath.Join(t.dir, b.file)
			must.Succeed(t, os.MkdirAll(filepath.Dir(path), 0o700))
			must.Succeed(t, os.WriteFile(path, []byte(b.text), 0o600))
		case b.language == "sh":
			start = len(t.printed(0))
			t.paste(b.text)
		case b.language == "output":
			t.expect(b.text, t.printed(start))
		}
	}
}

var (
	// slowLine matches a command whose effect comes after it has returned.
	slowLine = regexp.MustCompile(`(?m)^(tarn responder .* &( \w+=\$!)?|.*\bkill -HUP .*?) *(#.*)?\n`)
	tookHold = regexp.MustCompile(`listening on |\breloaded\b|(reload failed|tarn: error: )`)
)

// paste runs commands, and pauses where a person at the keyboard would not outrun a responder.
func (t *terminal) paste(commands string) {
	for at := slowLine.FindStringIndex(commands); at != nil; at = slowLine.FindStringIndex(commands) {
		t.run(commands[:at[0]])
		line, start := commands[at[0]:at[1]], len(t.printed(0))
		t.run(line)
		for deadline := time.Now().Add(patience); !tookHold.MatchString(t.printed(start)) && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		if outcome := tookHold.FindStringSubmatch(t.printed(start)); outcome == nil || outcome[1] != "" {
			t.Fatalf("this did not take effect: %s", line)
		}
		commands = commands[at[1]:]
	}
	t.run(commands)
}

func (t *terminal) run(commands string) {
	file := t.screen + ".sh"
	must.Succeed(t, os.WriteFile(file, []byte(commands), 0o600))
	must.Get(fmt.Fprintln(t.input, file))
	must.Succeed(t, t.prompts.SetReadDeadline(time.Now().Add(3*patience)))
	if _, err := bufio.NewReader(t.prompts).ReadByte(); err != nil {
		t.Fatalf("one of these commands failed (%v):\n%s", err, commands)
	}
}

func (t *terminal) expect(lines, printed string) {
	for line := range strings.Lines(lines) {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(line)), `\.\.\.`, ".*")
		at := regexp.MustCompile(`(?m)^ *` + pattern + ` *$`).FindStringIndex(printed)
		if at == nil {
			t.Fatalf("the commands did not print this, or not in its place: %s", line)
		}
		printed = printed[at[1]:]
	}
}
