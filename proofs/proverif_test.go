package proofs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/internal/test/must"
	"github.com/tarn/tarn/internal/test/tier"
)

// runLimit ends a run of ProVerif, which need not halt on a changed model.
const runLimit = 15 * time.Minute

func TestModels(t *testing.T) {
	for _, file := range must.Get(filepath.Glob("*.pv")) {
		t.Run(file, func(t *testing.T) {
			m := load(file)
			recorded := recordedResults(file)
			if len(recorded) != len(m.titles()) {
				t.Fatalf("results.txt has %d results for the queries %q", len(recorded), m.titles())
			}
			needProVerif(t, file == "honest.pv")
			for i, verdict := range m.verify(t) {
				if got := fmt.Sprintf("%-5s %s", verdict, m.titles()[i]); got != recorded[i] {
					t.Errorf("ProVerif says %q, and results.txt %q", got, recorded[i])
				}
			}
		})
	}
}

// Every query of session.pv would be true if weak.pvl let no run finish.
func TestHonestRunsFinishWithTheWeakKEM(t *testing.T) {
	needProVerif(t, true)
	m := load("honest.pv")
	m.args[slices.Index(m.args, "hiding")], m.text["weak.pvl"] = "weak", read("weak.pvl")
	if got := m.verify(t); slices.Contains(got, "true") {
		t.Errorf("%q: %q", m.titles(), got)
	}
}

func TestPlantedFlawsAreFound(t *testing.T) { plant(t, "session.pv", flaws, "false") }

func TestSomeOmissionsAreHarmless(t *testing.T) { plant(t, "session.pv", harmless, "true") }

func TestPlantedLeaksAreFound(t *testing.T) {
	for file, flaws := range leaks {
		plant(t, file, flaws, "apart")
	}
}

func plant(t *testing.T, modelFile string, flaws []flaw, want string) {
	t.Helper()
	for _, f := range flaws {
		t.Run(f.method+"/"+f.name, func(t *testing.T) {
			if !slices.Contains(recordedResults(modelFile), "true  "+f.query) {
				t.Fatalf("%q is not proved without the flaw", f.query)
			}
			m := load(modelFile)
			m.keepOnly(f.method, f.query)
			for _, e := range f.edits {
				if !m.apply(e, "method_"+f.method+".pvl") && !m.apply(e, modelFile) {
					t.Fatalf("the model has no %q", e.old)
				}
			}
			needProVerif(t, false)
			if got := m.verify(t)[0]; got != want {
				t.Errorf("%s: %s, want %s", f.query, got, want)
			}
		})
	}
}

func needProVerif(t *testing.T, quick bool) {
	t.Helper()
	if _, err := exec.LookPath("proverif"); err != nil {
		t.Skip("proverif is not installed")
	}
	if wanted := tier.All() || quick && tier.Long(); !wanted {
		t.Skip("slow; run it with TARN_LONG=all")
	}
}

// recordedResults returns the lines under a model's name in results.txt.
func recordedResults(file string) []string {
	for section := range strings.SplitSeq(read("results.txt"), "\n\n") {
		if lines := strings.Split(strings.TrimSpace(section), "\n"); lines[0] == file {
			return lines[1:]
		}
	}
	return nil
}

// A model is a .pv file with its libraries.
type model struct {
	file string
	args []string          // for proverif, from the file's first line
	text map[string]string // by file name
}

func load(file string) *model {
	m := &model{file: file, text: map[string]string{file: read(file)}}
	command, _, _ := strings.Cut(strings.TrimPrefix(m.text[file], "(* proverif "), "\n")
	m.args = strings.Fields(command)
	for i, arg := range m.args {
		if arg == "-lib" {
			library := m.args[i+1] + ".pvl"
			m.text[library] = read(library)
		}
	}
	return m
}

var (
	// A query follows a comment whose first sentence is its title.
	query   = regexp.MustCompile(`(?m)^\(\* ([^.*]+)\.[^*]*\*\)\nquery [^.]*\.\n`)
	role    = regexp.MustCompile(`(?m)^  \| .* (\w+)_(?:initiator|responder)\(.*\n`)
	summary = regexp.MustCompile(`(?m)^(?:Query|Observational equivalence).* (?:is (true|false)|cannot be proved)\.$`)
)

// equivalence is the title of the one result of a model that has no query.
const equivalence = "The two cases look alike"

// titles names the model's results.
func (m *model) titles() (titles []string) {
	for _, q := range query.FindAllStringSubmatch(m.text[m.file], -1) {
		titles = append(titles, q[1])
	}
	if titles == nil {
		return []string{equivalence}
	}
	return titles
}

// apply edits a file, and reports whether it had the text.
func (m *model) apply(e edit, file string) bool {
	before := m.text[file]
	m.text[file] = strings.ReplaceAll(before, e.old, e.new)
	return m.text[file] != before
}

// keepOnly drops the other method's roles and the other queries.
func (m *model) keepOnly(method, title string) {
	keep := func(pattern *regexp.Regexp, wanted string) {
		m.text[m.file] = pattern.ReplaceAllStringFunc(m.text[m.file], func(match string) string {
			if pattern.FindStringSubmatch(match)[1] == wanted {
				return match
			}
			return ""
		})
	}
	keep(role, method)
	keep(query, title)
}

// verify returns the verdict for each title. ProVerif says "false" only when it has built an
// attack, and never of an equivalence: there, "apart" means that it built a run in which the cases differ.
func (m *model) verify(t *testing.T) (verdicts []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), runLimit)
	defer cancel()
	proverif := exec.CommandContext(ctx, "proverif", m.args...)
	proverif.Dir = t.ArtifactDir()
	for file, text := range m.text {
		must.Succeed(t, os.WriteFile(filepath.Join(proverif.Dir, file), []byte(text), 0o600))
	}
	out, err := proverif.CombinedOutput()
	must.Succeed(t, os.WriteFile(filepath.Join(proverif.Dir, "output.txt"), out, 0o600))
	for _, result := range summary.FindAllStringSubmatch(string(out), -1) {
		verdict := result[1]
		if verdict == "" && m.titles()[0] == equivalence && strings.Contains(string(out), "A trace has been found.") {
			verdict = "apart"
		} else if verdict == "" {
			t.Errorf("neither a proof nor an attack: %s", result[0])
		}
		verdicts = append(verdicts, verdict)
	}
	if err != nil || len(verdicts) != len(m.titles()) {
		t.Fatalf("proverif gave %d results for %d queries (%v), and ended with:\n%s", len(verdicts), len(m.titles()), err, out[max(0, len(out)-500):])
	}
	return verdicts
}
