package jobfile_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// probe is an input with a setting of each kind.
type probe struct {
	components.Source
	Connection *server                `yaml:"connection"`
	Schema     *arrow.Schema          `yaml:"schema"`
	Text       string                 `yaml:"text"`
	Count      int                    `yaml:"count" default:"7" min:"1" max:"9"`
	Wait       time.Duration          `yaml:"wait"`
	Size       components.Size        `yaml:"size"`
	Mode       string                 `yaml:"mode" enum:"first,last"`
	Paths      []components.Path      `yaml:"path"`
	Matcher    components.JSON        `yaml:"matcher"`
	Keys       components.Map[string] `yaml:"keys" list:"true"`
	Stop       *components.Stop       `yaml:"stop"`
}

func (s *probe) Plan(p *components.Plan) {
	if p.Output(s.Schema); strings.HasPrefix(s.Text, "bad") {
		p.Fault("text", "cannot use %q", s.Text)
	}
}

type server struct {
	components.Endpoint
}

func (*server) Plan(*components.Plan)                                 {}
func (*server) Open(context.Context, *components.Run) error           { return nil }
func (*server) Dial(context.Context, string) (components.Conn, error) { return nil, nil }

var types = append(transform.Types(),
	components.Type{Name: "probe", New: func() components.Component { return new(probe) }},
	components.Type{Name: "server", New: func() components.Component { return new(server) }})

func load(text string, params map[string]string) (*jobfile.Graph, error) {
	return jobfile.Load("jobs/j.yaml", jobfile.Options{Types: types, Text: []byte(text), Params: params})
}

// withProbe returns a job whose input has the given further settings, which start on line 6.
func withProbe(settings ...string) string {
	return "components:\n  out: {type: discard, from: in}\n  in:\n    type: probe\n    schema: {id: long, name: string}\n    " +
		strings.Join(settings, "\n    ") + "\n"
}

func mustLoad(t *testing.T, text string, params map[string]string) *probe {
	t.Helper()
	graph, err := load(text, params)
	if err != nil {
		t.Fatal(err)
	}
	return graph.Sources[0].Component.(*probe)
}

func TestValuesAreReadFromTheirSourceText(t *testing.T) {
	got := mustLoad(t, withProbe("text: 00123", "wait: 2d", "size: 1.5KiB", "stop: drained", "keys: [a, {b: c}]",
		`matcher: {type: order, n: 12, id: "12", code: 007, here: true}`), nil)
	want := &probe{
		Schema: got.Schema, Text: "00123", Count: 7, Wait: 48 * time.Hour, Size: 1536, Stop: &components.Stop{Drained: true},
		Keys:    components.Map[string]{{Key: "a", Value: "a"}, {Key: "b", Value: "c"}},
		Matcher: `{"type":"order","n":12,"id":"12","code":"007","here":true}`,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestVariablesFillValuesAndNothingElse(t *testing.T) {
	const password = `>a"b'#c\C: {x} ${y}`
	t.Setenv("KEY", password)
	file := filepath.Join(t.TempDir(), "user")
	if err := os.WriteFile(file, []byte("ann\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	got := mustLoad(t, `# ${UNSET}
params: {a: one, b: two, empty: ""}
connections:
  c: &base {type: server, password: "${env:KEY}", username: "${file:`+file+`}"}
  d: {<<: *base, pool: {max_total: -1}}
`+withProbe("connection: d", "text: ${a} ${b} ${env:UNSET:-three} $${four}", "count: ${empty}"), map[string]string{"b": "2: ${a}"})
	if got.Text != "one 2: ${a} three ${four}" || got.Count != 7 {
		t.Errorf("text %q, count %d", got.Text, got.Count)
	}
	c := got.Connection
	if string(c.Password) != password || c.Username != "ann" || c.Pool != (components.Pool{MaxTotal: -1, MaxWait: -1, MaxIdle: 8}) {
		t.Errorf("password %q, connection %+v", string(c.Password), c)
	}
}

func TestRelativePathsStartAtTheJobUnlessSetOnTheCommandLine(t *testing.T) {
	dir, _ := os.Getwd()
	got := mustLoad(t, "params: {a: x, b: y}\n"+withProbe(`path: [p, "${a}/q", "${b}/r", /s, "-"]`), map[string]string{"b": "z"})
	if want := fmt.Sprintf("[%[1]s/jobs/p %[1]s/jobs/x/q %[1]s/z/r /s -]", dir); fmt.Sprint(got.Paths) != want {
		t.Errorf("got %v, want %s", got.Paths, want)
	}
}

func TestEachMistakeGetsOneMessageAtItsPlace(t *testing.T) {
	t.Setenv("PRIVATE", "bad-private")
	piped := func(component string) string {
		return "components:\n  in: {type: probe, schema: {id: long, name: string}}\n  out: {type: discard, from: x}\n  x: " + component
	}
	for _, c := range []struct{ job, want string }{
		{"", "1:1: the job file is empty"},
		{"- a", "1:1: a job file is a mapping"},
		{"name: x", `1:1: a job needs components`},
		{withProbe("txet: a"), `6:5: unknown key "txet"; did you mean "text"?`},
		{withProbe("count: 10"), `6:12: count: "10": must be at most 9`},
		{withProbe("wait: 5"), `6:11: wait: "5": expected a duration with a unit`},
		{withProbe("mode: frist"), `6:11: unknown mode "frist"; did you mean "first"?`},
		{withProbe("stop: never"), `6:11: stop takes the word drained or a mapping`},
		{withProbe("text: a", "text: b"), `7:5: "text" is already given on line 6`},
		{withProbe("connection: nope"), `6:17: unknown connection "nope"`},
		{withProbe("text: ${nope}"), `6:11: unknown parameter "nope"`},
		{withProbe("text: ${env:UNSET}"), `6:11: environment variable UNSET is not set`},
		{withProbe("text: ${env:PRIVATE}"), `6:11: in: cannot use "${env:PRIVATE}"`},
		{withProbe("count: ${env:PRIVATE}"), `6:12: count: "${env:PRIVATE}": expected a whole number`},
		{"params: {day: null}\n" + withProbe("text: ${day}"), `1:10: parameter "day" has no default; give it with --set day=VALUE`},
		{"timezone: Mars/Base\n" + withProbe(""), `1:11: unknown timezone "Mars/Base"`},
		{withProbe("text: a", " count: 1"), "7:1: not valid YAML: mapping values are not allowed in this context; check this line"},
		{withProbe("text:a", "count: 1"), "write key: value, with a space"},
		{withProbe(`text: "a`), "a quote is not closed"},
		{withProbe("path: ~/a.csv"), "6:11: only a shell expands ~; write ${env:HOME}"},
		{withProbe("path: $DATA/a.csv"), "6:11: only a shell expands $DATA; write ${env:DATA}"},
		{withProbe("text: ! flag"), `6:11: YAML takes a leading ! as a tag`},
		{withProbe("text: >"), `6:11: YAML takes a lone > as the start of a block of text; write ">"`},
		{withProbe("text: {{q}}"), `6:11: YAML takes {{ as a mapping; quote the template: "{{q}}"`},
		{withProbe("text: {{q}}.x"), `quote it: "{{q}}.x"`},
		{withProbe("path: *.csv"), `quote it: "*.csv"`},
		{withProbe("text: 'a' = b"), `quote it: "'a' = b"`},
		{withProbe("stop: {rows: ${n}}"), `quote it: "${n}"`},
		{"schemas: {s: {price: decimal(12,2), id: long}}\n" + withProbe(""), `1:22: inside braces or brackets YAML cuts a value at each comma; quote it: "decimal(12,2)"`},
		{"schemas: {s: {id: integer}}\n" + withProbe(""), `1:19: unknown type "integer"`},
		{piped("{type: fliter, from: in}"), `4:13: unknown component type "fliter"; did you mean "filter"?`},
		{piped("{type: filter, from: inn, where: id > 1}"), `4:27: unknown component "inn"; did you mean "in"?`},
		{piped("{type: filter, from: in.rejects, where: id > 1}"), `4:27: unknown port "in.rejects"; did you mean "in.reject"?`},
		{piped("{type: filter, form: in, where: id > 1}"), `4:21: unknown key "form"; did you mean "from"?`},
		{piped("{type: filter, from: in, where: id > 1 AND nam = 'x'}"), `4:49: x: unknown column "nam"; did you mean "name"?`},
		{piped("{type: filter, from: in, where: id}"), `4:38: x: a condition must be true or false`},
		{piped(`{type: filter, from: in, where: "id > ${n}"}`), `declare a parameter and write :n`},
		{piped("{type: map, from: in, columns: {kind: 'ORDER'}}"), `for SQL text write "'ORDER'"`},
		{piped("{type: filter, from: [in, x], where: id > 1}"), `the links form a cycle: x -> x`},
		{piped("{type: filter, from: [in, in.reject], where: id > 1}"), `4:32: in.reject has the columns {component: string`},
		{strings.Replace(piped("{type: route, from: in, routes: {big: id > 1}}"), "from: x", "from: x.big", 1), `4:3: nothing reads x.else`},
		{strings.Repeat("#", jobfile.MaxBytes+1), "limit of 4 MiB"},
		{"a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), "limit of 100 levels"},
		{diamonds(500), "more components than the limit of 1000"},
		{aliasBomb(), "with its aliases expanded, the job file is larger than the limit of 4 MiB"},
	} {
		_, err := load(c.job, nil)
		var faults jobfile.Faults
		if !errors.As(err, &faults) || len(faults) != 1 || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.300s\ngot:  %v\nwant: %s", c.job, err, c.want)
		}
	}
}

// diamonds returns a job in which the rows part and meet again so many times on their way to a lookup's table.
func diamonds(count int) string {
	text := "components:\n  c0: {type: probe, schema: {id: long}}\n"
	for i := range count {
		text += fmt.Sprintf("  r%d: {type: route, from: c%[1]d, routes: {a: id > 1}}\n", i)
		text += fmt.Sprintf("  c%d: {type: filter, from: [r%d.a, r%[2]d.else], where: id > 0}\n", i+1, i)
	}
	return text + fmt.Sprintf(`  rows: {type: probe, schema: {id: long}}
  found: {type: lookup, from: rows, with: c%d, keys: [id], reload: 1m}
  out: {type: discard, from: found}`, count)
}

func TestAJobWithCountlessPathsLoads(t *testing.T) {
	if _, err := load(diamonds(100), nil); err != nil {
		t.Fatal(err)
	}
}

func aliasBomb() string {
	text := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	return text
}

func TestAllFaultsComeTogetherWithoutSecrets(t *testing.T) {
	_, err := load(`executors: 0
components:
  a: {type: probe, schema: {id: long}, connection: {type: server, url: "x://u:canary@h", pasword: bird}}
  b: {type: generate, rows: 1, columns: {id: n}}
  c: {type: filter, from: b, where: idd > 1}
  out: {type: discard, from: [a, c]}`, map[string]string{"typo": "1"})
	var faults jobfile.Faults
	if !errors.As(err, &faults) || len(faults) != 4 {
		t.Fatalf("got %v", err)
	}
	if shown := fmt.Sprintf("%#v", faults); strings.Contains(shown, "canary") || strings.Contains(shown, "bird") {
		t.Errorf("a secret shows in %s", shown)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(withProbe("stop: {rows: 5}", "matcher: {a: [1]}", "keys: [a]", "connection: {type: server, pool: {evict: {every: 1s}}}"))
	f.Add("params: {a: 1}\norder: {key: n}\ncomponents: {g: &g {type: generate, columns: {n: n}}, h: {<<: *g}, o: {type: discard, from: [g, h]}}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "${file:") {
			t.Skip("it would read this machine's files")
		}
		graph, err := load(text, nil)
		if faults := (jobfile.Faults{}); (graph == nil) != errors.As(err, &faults) {
			t.Errorf("graph %v, error %v", graph, err)
		}
	})
}

func TestAPasswordThatYAMLMisreadsIsNeverPrinted(t *testing.T) {
	for _, password := range []string{
		"*canary", "!canary", "! canary", "&canary", "@canary", "%canary", "`canary", "a: canary", "a,canary", "a canary: b",
		"[canary", "{canary", "'canary", `"can\ary canary"`, "a${canary}", "a${canary", `"a$canary" b`, "$canary: b", "a(b,canary",
	} {
		for _, layout := range []string{
			"connection: {type: server, password: %s, pool: 0}",
			"connection:\n      type: server\n      pool: 0\n      password: %s",
		} {
			_, err := load(withProbe(fmt.Sprintf(layout, password)), nil)
			var faults jobfile.Faults
			if !errors.As(err, &faults) || strings.Contains(fmt.Sprintf("%#v", faults), "canary") {
				t.Errorf("%s: got %#v", fmt.Sprintf(layout, password), err)
			}
		}
	}
}

func TestANoBreakSpaceIsNamed(t *testing.T) {
	for _, setting := range []string{"text:\u00a0a", "text\u00a0: a", "\u00a0text: a", "stop: {rows:\u00a05}", "stop:\u00a0{rows: 5}"} {
		if _, err := load(withProbe(setting), nil); err == nil || !strings.Contains(err.Error(), "no-break space") {
			t.Errorf("%q: got %v", setting, err)
		}
	}
}

func TestARotatedPasswordIsReadAgainAndMasked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	rotate := func(password string) {
		if err := os.WriteFile(path, []byte(password), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	rotate("first\n")
	graph, err := load("params: {pw: '${file:"+path+"}'}\n"+withProbe(`connection: {type: server, url: "x://u:${pw}@h"}`), nil)
	if err != nil {
		t.Fatal(err)
	}
	rotate("second\n")
	endpoint := graph.Servers[0].Connection.Settings()
	if got := endpoint.Reread(string(endpoint.URLs[0])); got != "x://u:second@h" || graph.Secrets.Mask("first second") != "*** ***" {
		t.Errorf("got %s, and the masked text %s", got, graph.Secrets.Mask("first second"))
	}
}

func (*probe) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Ends}
}
