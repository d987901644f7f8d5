package executor

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/executor/rejectfile"
	"github.com/jobrun/jobrun/internal/store"
)

// A replay is a run in which each input that consumes its rows gives stored rejects instead (replay_source.go), and
// in which those go only where they have not been before (replay_route.go). It is planned as any run of the job,
// so it has the same state. The ids of the rejects that have passed are checkpointed with that state.

// Replay says which rejects a run feeds to its job. It serves one run.
type Replay struct {
	// File has rejects as JSON lines, and is left as it is. If it is empty, those in the state folder are replayed and removed.
	File string

	mu sync.Mutex // guards the rest, which the runs of all partitions add to
	// passed has the rejects that the job has, and is false for those that an earlier replay gave it.
	passed map[string]bool
	// reasons says why others stay.
	reasons map[string]string
	report  *ReplayReport
}

// ReplayReport counts the rejects of a replay.
type ReplayReport struct {
	File     string `json:"file"`
	Replayed int64  `json:"replayed"`
	// Earlier counts those that an earlier replay had given to the job.
	Earlier int64 `json:"earlier"`
	Stayed  int64 `json:"stayed"`
	// Reasons says why, by component.
	Reasons map[string][]RejectReason `json:"reasons,omitempty"`
}

// stay notes why a reject stays. A reason that is only a guess gives way to any other.
func (p *Replay) stay(id, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reasons == nil {
		p.reasons = map[string]string{}
	}
	if reason != unknownPartition || p.reasons[id] == "" {
		p.reasons[id] = reason
	}
}

const unknownPartition = `its origin does not tell its partition; add "partition": NUMBER to its line`

// outcome returns nil unless a replay has come to its end.
func (p *Replay) outcome() *ReplayReport {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.report
}

// replayed is one run's part of a replay.
type replayed struct {
	*Replay
	run     *run
	sources []*replaySource
	// earlier returns the ids that count as of the checkpoint with which the run began.
	earlier func() (map[string]bool, error)
}

// planReplay puts sources of rejects in place of the inputs that consume their rows. The others are read as in any run.
func (r *run) planReplay() {
	if r.job.options.Replay == nil || r.job.HasSubjobs() {
		return
	}
	r.replayed = &replayed{Replay: r.job.options.Replay, run: r}
	r.replayed.earlier = sync.OnceValues(r.replayed.readEarlier)
	r.graph.MaxRejects = nil
	if coordinator := r.graph.Coordinator; coordinator != nil {
		r.graph.Coordinator = new(*coordinator)
		r.graph.Coordinator.Delivers.Stop = nil
	}
	for _, input := range r.graph.Sources {
		if !input.Delivers.Consumes() && !input.Delivers.Stream() {
			continue
		}
		source := &replaySource{replayed: r.replayed, input: input.Component.(components.Source), name: input.Name}
		r.replayed.sources = append(r.replayed.sources, source)
		input.Component, input.Connection = source, nil
		if input.Delivers.Stream() {
			input.Delivers = components.Delivers{Guarantee: components.Replayable, Stop: new(components.Stop)}
		}
		input.Delivers.NoRawData = true // a stored row has none
	}
}

func (p *replayed) path() string {
	if p.File == "" {
		return p.run.folder.RejectsPath()
	}
	return p.File
}

// keyPrefix tells this state folder's lists from those of other copies that share the checkpoint.
func (p *replayed) keyPrefix() string {
	if p.run.partition == nil {
		return "/"
	}
	return p.run.partition.Folder + "/"
}

func (p *replayed) readEarlier() (map[string]bool, error) {
	earlier := map[string]bool{}
	for key, length := range p.run.checkpoints.current.Replayed {
		input, isOwn := strings.CutPrefix(key, p.keyPrefix())
		if !isOwn {
			continue
		}
		ids, err := p.run.folder.ReadReplayed(input, length)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			earlier[id] = true
		}
	}
	return earlier, nil
}

// replayedLengths returns what the chosen nodes have to add to [state.Checkpoint].Replayed.
func replayedLengths(nodes []*node, chosen func(*node) bool) (lengths map[string]int64) {
	for _, n := range nodes {
		if source, ok := n.Component.(*replaySource); ok && chosen(n) && source.length > 0 {
			if lengths == nil {
				lengths = map[string]int64{}
			}
			lengths[source.keyPrefix()+source.name] = source.length
		}
	}
	return lengths
}

// noteReplayed leaves the old map as it is, since another checkpoint may share it.
func (c *checkpoints) noteReplayed(lengths map[string]int64) {
	if len(lengths) > 0 {
		all := map[string]int64{}
		maps.Copy(all, c.current.Replayed)
		maps.Copy(all, lengths)
		c.current.Replayed = all
	}
}

// commit is called when the run has succeeded.
func (p *replayed) commit() {
	if p == nil {
		return
	}
	earlier, _ := p.earlier() // the sources have opened
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.passed == nil {
		p.passed = map[string]bool{}
	}
	for id := range earlier {
		p.passed[id] = false
	}
	for _, source := range p.sources {
		for _, id := range source.confirmed {
			p.passed[id] = true
		}
	}
}

// replay takes the place of watch.
func (r *run) replay() error {
	if err := r.replayed.check(); err != nil {
		return err
	}
	if err := r.watch(); err != nil {
		return err
	}
	return r.replayed.conclude()
}

// check refuses a replay that would do harm, or nothing.
func (p *replayed) check() error {
	if len(p.sources) == 0 {
		return errors.New("each run of this job reads all of its input, so it needs no replay; run the mended job again")
	}
	keepsRows := func(n *node) bool { return n.Traits.Provisional }
	for _, n := range p.run.nodes {
		if n.Traits.Writes == components.WriteReplace && slices.ContainsFunc(n.Sources, isReplay) && !n.upstream(keepsRows) {
			return fmt.Errorf("%s would replace the output of the last run by the replayed rows alone; have it append for the replay", n.Name)
		}
	}
	if p.File == "" {
		return nil
	}
	file, err := os.Open(p.File)
	if err != nil {
		return err
	}
	defer file.Close()
	return rejectfile.Check(file, p.File)
}

func isReplay(source *jobfile.Node) bool {
	_, ok := source.Component.(*replaySource)
	return ok
}

// owns reports whether a reject may be the job's, and not that of another in the same state folder.
func (p *replayed) owns(reject *rejectfile.Reject) bool {
	return reject != nil && (reject.Job == "" || reject.Job == p.run.graph.Name || p.File != "")
}

// conclude counts the rejects, and takes those that have passed out of the state folder.
func (p *replayed) conclude() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	report, stays, seen := &ReplayReport{File: p.path()}, RejectTally{}, map[string]bool{}
	sift := func(old io.Reader, kept io.Writer) error {
		return rejectfile.Each(old, func(line []byte, reject *rejectfile.Reject) error {
			if !p.owns(reject) {
				_, err := fmt.Fprintf(kept, "%s\n", strings.TrimSuffix(string(line), "\n"))
				return err
			}
			now, passed := p.passed[reject.ID]
			repeat := seen[reject.ID]
			seen[reject.ID] = true
			switch {
			case repeat:
			case now:
				report.Replayed++
			case passed:
				report.Earlier++
			default:
				if reason := p.reasons[reject.ID]; reason != "" {
					report.Stayed, reject.Reason = report.Stayed+1, reason
					stays.Add(reject)
				}
				_, err := kept.Write(reject.Append(nil))
				return err
			}
			return nil
		})
	}
	var err error
	if p.File == "" {
		err = p.run.folder.RewriteRejects(sift)
	} else {
		err = siftFile(p.File, sift)
	}
	report.Reasons, p.report = stays.Reasons(), report
	return err
}

func siftFile(path string, sift func(io.Reader, io.Writer) error) error {
	file, err := os.Open(path)
	if err != nil {
		return store.UnlessMissing(err)
	}
	defer file.Close()
	return sift(file, io.Discard)
}
