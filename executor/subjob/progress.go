package subjob

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/state"
)

// Bindings are parameters that a query or a loop has given.
type Bindings = map[string]components.Param

// Start is what a run of the whole job began with, and what it is resumed with.
type Start struct {
	// ID stays the same when the run is resumed. For a job that is another's subjob, it is that one's turn.
	ID    string            `json:"id"`
	Time  time.Time         `json:"time"`
	Given map[string]string `json:"given,omitempty"`
	Dirs  map[string]string `json:"dirs,omitempty"`
	// Pinned has the parameters that came from the environment. Withheld names the given ones that are secret, and so not stored.
	Pinned   map[string]string `json:"pinned,omitempty"`
	Withheld []string          `json:"withheld,omitempty"`
	// Sum tells whether another run is for the same work.
	Sum string `json:"sum"`
	// Interval is the time since the start of the run before.
	Interval time.Duration `json:"interval,omitempty"`
	// Subjobs names those that the job file had.
	Subjobs []string `json:"subjobs,omitempty"`
}

// SumOf returns a digest of some parameters' values, however they are quoted in the job file.
func SumOf(params Bindings) string {
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(params)) {
		fmt.Fprintf(sum, "%q", params[name].Text)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// Ending says how a run ended. One that has not was killed or interrupted.
type Ending string

// The endings.
const (
	Unfinished Ending = ""
	Succeeded  Ending = "ok"
	Failed     Ending = "failed"
)

// event is a line of the progress file. It has Start, End, or Subjob with Items or Done.
type event struct {
	Start  *Start           `json:"start,omitempty"`
	End    *Ending          `json:"end,omitempty"`
	Subjob string           `json:"subjob,omitempty"`
	Items  *[]Bindings      `json:"items,omitempty"`
	Done   *state.Completed `json:"done,omitempty"`
	Gave   Bindings         `json:"gave,omitempty"`
	// Withheld names the columns of the subjob's query that are secret, and so left out of Items or Gave.
	Withheld []string `json:"withheld,omitempty"`
}

// Progress says how far a run of the job has got.
type Progress struct {
	Start
	Ending Ending

	folder *state.Folder // nil if nothing is to be stored
	bound  Bindings
	items  map[string][]Bindings
	done   map[string][]state.Completed
	// withheld has, for each subjob, the secret columns of its query. They are known only if this process has run that.
	withheld map[string][]string
	// wasCutShort says that the run is going on after a kill or a signal.
	wasCutShort bool
}

// NewProgress returns that of a run that has done nothing, and that is not stored.
func NewProgress(start Start) *Progress {
	return &Progress{
		Start: start, bound: Bindings{}, items: map[string][]Bindings{}, done: map[string][]state.Completed{},
		withheld: map[string][]string{},
	}
}

// ReadProgress returns that of the last run, which has Succeeded if there was none.
func ReadProgress(folder state.Folder) (*Progress, error) {
	p := NewProgress(Start{})
	p.Ending = Succeeded
	lines, err := folder.Progress()
	for number, line := range lines {
		if !bytes.HasSuffix(line, []byte("\n")) { // a kill cut it short, so what it would have said is found out again
			break
		}
		var e event
		if err := json.Unmarshal(line, &e); err != nil || (e.Start != nil) != (number == 0) {
			return nil, fmt.Errorf("line %d of the job's progress file in %s is damaged; remove that file to start from the first subjob",
				number+1, folder.Dir)
		}
		p.apply(e)
	}
	return p, err
}

// Continue prepares the run for going on with the subjobs that the job file has now.
func (p *Progress) Continue(names []string) error {
	added := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(p.Subjobs, name) })
	for _, name := range p.Subjobs {
		if added >= 0 && len(p.done[name]) > 0 && !slices.Contains(names, name) {
			return fmt.Errorf("the unfinished run has done %s, which the job file no longer has, and %s might do that work again; "+
				"keep the name %[1]s until that run has finished", name, names[added])
		}
	}
	for name, items := range p.items {
		// The condition or the loop of the subjob that failed may have been corrected.
		if p.Ending == Failed && len(items) > 0 && len(p.done[name]) == 0 {
			delete(p.items, name)
		}
	}
	p.Subjobs, p.wasCutShort = names, p.Ending == Unfinished
	return nil
}

// Store writes the progress so far as that of an unfinished run, and from then on each step. The caller holds the lock.
func (p *Progress) Store(folder state.Folder) error {
	p.folder, p.Ending = &folder, Unfinished
	lines := event{Start: &p.Start, Gave: p.bound}.line()
	for name, items := range p.items {
		lines = append(lines, event{Subjob: name, Items: &items, Withheld: p.withheld[name]}.line()...)
		for _, done := range p.done[name] {
			lines = append(lines, event{Subjob: name, Done: &done}.line()...)
		}
	}
	return folder.SetProgress(lines)
}

func (e event) line() []byte {
	line, _ := json.Marshal(e) // it holds nothing that JSON cannot
	return append(line, '\n')
}

// add notes a step. Once the run has ended, nothing more is stored, so its handlers run again when it is resumed.
func (p *Progress) add(e event) error {
	stores := p.folder != nil && p.Ending == Unfinished
	p.apply(e)
	if !stores {
		return nil
	}
	if e.Items != nil {
		items := make([]Bindings, len(*e.Items))
		for i, item := range *e.Items {
			items[i] = without(item, e.Withheld)
		}
		e.Items = &items
	}
	e.Gave = without(e.Gave, e.Withheld)
	return p.folder.AddProgress(e.line())
}

func without(bindings Bindings, names []string) Bindings {
	bindings = maps.Clone(bindings)
	for _, name := range names {
		delete(bindings, name)
	}
	return bindings
}

func (p *Progress) apply(e event) {
	maps.Copy(p.bound, e.Gave)
	if e.Withheld != nil || e.Items != nil {
		p.withheld[e.Subjob] = e.Withheld
	}
	switch {
	case e.Start != nil:
		p.Start, p.Ending = *e.Start, Unfinished
	case e.End != nil:
		p.Ending = *e.End
	case e.Items != nil:
		p.items[e.Subjob] = *e.Items
	case e.Done != nil:
		p.done[e.Subjob] = append(p.done[e.Subjob], *e.Done)
	}
}
