package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tarn/tarn/internal/test/tier"
)

// eachFlag calls visit for every flag of every command that does something.
func eachFlag(visit func(*cobra.Command, *pflag.Flag)) {
	walk(newRootCommand(), func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { visit(cmd, flag) })
	})
}

// dryRun runs a command with its work, and its demands for operands and other flags, taken
// out. It returns the command as it was parsed, the exit status, and the remarks.
func dryRun(t *testing.T, path string, flags ...string) (cmd *cobra.Command, status int, remarks string) {
	t.Helper()
	root, words := newRootCommand(), strings.Fields(path)[1:]
	cmd, _, err := root.Find(words)
	if err != nil {
		t.Fatal(err)
	}
	cmd.Args, cmd.RunE = cobra.ArbitraryArgs, func(*cobra.Command, []string) error { return nil }
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Annotations = nil })

	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	stderr := os.Stderr
	os.Stderr = log
	status = run(root, append(words, flags...))
	os.Stderr = stderr
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
	return cmd, status, readOrEmpty(log.Name())
}

// twoValues returns values that flag accepts.
func twoValues(flag *pflag.Flag) []string {
	switch kind := flag.Value.Type(); {
	case kind == "bool":
		return []string{"true", "false"}
	case kind == "duration":
		return []string{"1s", "2s"}
	case strings.Contains(kind, "|"):
		return strings.Split(kind, "|")[:2]
	}
	return []string{"1", "2"}
}

func TestEveryFlagTakesAllItsValuesOrRefusesASecond(t *testing.T) {
	tried := map[string]bool{}
	eachFlag(func(cmd *cobra.Command, flag *pflag.Flag) {
		// Many commands share a flag, and each run builds them all.
		if tried[flag.Usage] && !tier.Long() {
			return
		}
		tried[flag.Usage] = true
		values, prefix := twoValues(flag), "--"+flag.Name+"="
		parsed, status, remarks := dryRun(t, cmd.CommandPath(), prefix+values[0], prefix+values[1])
		if list, ok := parsed.Flag(flag.Name).Value.(pflag.SliceValue); ok {
			if status != exitDone || !slices.Equal(list.GetSlice(), values) {
				t.Errorf("%s --%s kept %q of %q: %s", cmd.CommandPath(), flag.Name, list.GetSlice(), values, remarks)
			}
		} else if status != exitUsage || !strings.Contains(remarks, "--"+flag.Name+" can be given only once") {
			t.Errorf("%s --%s twice: status %d, %q", cmd.CommandPath(), flag.Name, status, remarks)
		}
	})
}

func TestAValueThatLooksLikeAFlagIsNoRepeat(t *testing.T) {
	if _, status, remarks := dryRun(t, "tarn abe seal", "--policy", "--policy", "--", "--policy"); status != exitDone {
		t.Error(remarks)
	}
}

func TestEveryFlagForAFileIsAPathFlag(t *testing.T) {
	forFile := regexp.MustCompile(`\b(file|folder|path)s?$`)
	eachFlag(func(cmd *cobra.Command, flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		_, isPath := flag.Value.(pathValue)
		if isPath != forFile.MatchString(placeholder) {
			t.Errorf("%s --%s takes a %s, but has the type %s", cmd.CommandPath(), flag.Name, placeholder, flag.Value.Type())
		}
		if isPath && flag.Value.Set("") == nil {
			t.Errorf("%s --%s takes an empty path", cmd.CommandPath(), flag.Name)
		}
	})
}

func TestIntegerFlagsAreDecimalAndDoNotWrap(t *testing.T) {
	eachFlag(func(cmd *cobra.Command, flag *pflag.Flag) {
		if kind := strings.TrimPrefix(flag.Value.Type(), "u"); !strings.HasPrefix(kind, "int") {
			return
		}
		for text, want := range map[string]uint64{"010": 10, "4294967297": 1<<32 + 1, "2147483648": 1 << 31} {
			err := flag.Value.Set(text)
			if got := flag.Value.String(); err == nil && !strings.Contains(got, strconv.FormatUint(want, 10)) || strings.Contains(got, "-") {
				t.Errorf("%s --%s read %s as %s", cmd.CommandPath(), flag.Name, text, got)
			}
		}
	})
}

func TestOutputNeverReplacesAFileThatAnotherFlagNames(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("a", []byte("secret"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Link("a", "link"); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		command, flags string
		want           int
	}{
		{"tarn abe open", "--key b --key a --out a", exitUsage},
		{"tarn abe open", "--key a --out link", exitUsage},
		{"tarn abe combine", "--key a --out a --force", exitUsage},
		{"tarn abe open-distibe", "--partial 1=a --out a", exitUsage},
		{"tarn initiator get", "--trust ca:a --out a", exitUsage},
		{"tarn initiator get", "--oscore-context a,b --out a", exitUsage},
		{"tarn initiator get", "--key a --cursor a", exitUsage},
		{"tarn initiator get", "--cursor new --out ./new", exitUsage},
		{"tarn initiator get", "--keylog new --out new", exitUsage},
		{"tarn abe open", "--key a --out b", exitDone},
		{"tarn abe open", "--in a --out a", exitDone},
		{"tarn abe open", "--key - --out -", exitDone},
	} {
		if _, status, remarks := dryRun(t, test.command, strings.Fields(test.flags)...); status != test.want {
			t.Errorf("%s %s: status %d, want %d: %s", test.command, test.flags, status, test.want, remarks)
		}
	}
}
