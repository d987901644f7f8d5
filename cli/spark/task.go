package spark

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// attempt is one try at a task.
type attempt struct {
	staging
	task int
	// dir is in the staging folder, and scratch on the worker's own disk.
	dir, scratch string
	files        []*os.File
	writers      []*writer
	// uploads gives the outcome of each output that runs in the task.
	uploads map[string]func() []byte

	mu       sync.Mutex // guards the rest, while the job runs
	shuffled *bufio.Writer
	// sentTo counts the pieces for each task that this one may shuffle to.
	sentTo map[uint32]uint64
	outcome
}

// RunTask does a task of the run that is staged in dir. It reads the pieces that Spark has shuffled to
// the task from in, and writes those for later tasks to out. Spark may try a task several times, even at
// once: the first attempt to commit its folder is the one that counts.
//
// If dir is the address of a bucket, the first frame from in is the manifest.
func RunTask(ctx context.Context, dir string, task int, options executor.Options, in io.Reader, out io.Writer) (err error) {
	a := &attempt{task: task, uploads: map[string]func() []byte{}, sentTo: map[uint32]uint64{}}
	a.shuffled = bufio.NewWriterSize(out, 64<<10)
	a.scratch, err = os.MkdirTemp("", "jobrun-task")
	if err != nil {
		return err
	}
	defer os.RemoveAll(a.scratch)
	options.StateDir = filepath.Join(a.scratch, "state")
	m, job, err := a.open(dir, options, in)
	if a.bucket != nil {
		defer a.bucket.Close()
	}
	if a.dir == "" {
		return err
	}
	defer os.RemoveAll(a.dir)
	if err == nil {
		err = a.run(ctx, m, job, in)
	}
	err = errors.Join(err, a.closeFiles())
	if err == nil {
		err = a.seal()
	}
	switch {
	case errors.Is(err, errIncomplete): // Spark has given this attempt up, and knows why
		return err
	case err != nil:
		a.Error = err.Error()
		encoded, encodeErr := encode(a.outcome)
		return errors.Join(err, encodeErr, a.write(numbered(failedPrefix, task), encoded))
	}
	if err := writeValue(filepath.Join(a.dir, outcomeFile), a.outcome); err != nil {
		return err
	}
	return a.commit(a.dir, task)
}

// open finds the staging folder and loads the job. It sets a.dir once a fault can be reported there.
func (a *attempt) open(dir string, options executor.Options, in io.Reader) (m manifest, job *executor.Job, err error) {
	if !isBucket(dir) {
		a.staging = staging{dir: dir}
		a.dir, err = os.MkdirTemp(dir, "attempt-")
		if err != nil {
			return m, nil, fmt.Errorf("every worker must see the staging folder, as the user who started the job: %w", err)
		}
		if err := readValue(a.path(manifestFile), &m); err != nil {
			return m, nil, err
		}
		job, err = m.Bundle.load(options)
		return m, job, err
	}
	_, encoded, err := readFrame(in, nil)
	if err == nil {
		err = decode(encoded, &m)
	}
	if err == nil {
		job, err = m.Bundle.load(options)
	}
	if err != nil {
		return m, nil, err
	}
	files, err := openBucket(job.Graph(), dir)
	if err != nil {
		return m, nil, err
	}
	a.staging = staging{a.scratch, &bucket{files, m.RunID}}
	a.dir, err = os.MkdirTemp(a.scratch, "attempt-")
	return m, job, err
}

func (a *attempt) run(ctx context.Context, m manifest, job *executor.Job, in io.Reader) error {
	p, err := newPlan(job)
	if err != nil {
		return err
	}
	p.number(m.Tasks)
	s := p.stageOf(a.task)
	if s == nil {
		return fmt.Errorf("the run has no task %d", a.task)
	}
	received, err := a.receive(in, p.senders(s))
	if err != nil {
		return err
	}
	tables, err := a.pieces(p.into(s))
	if err != nil {
		return err
	}
	graph, share, err := a.wire(p, s, m.RunID, slices.Concat(received, tables))
	if err != nil {
		return err
	}
	report, err := job.Derive(graph, nil).Run(ctx)
	a.Counts = report.Components
	maps.DeleteFunc(a.Counts, func(name string, _ executor.ComponentReport) bool {
		return a.uploads[name] == nil &&
			!slices.ContainsFunc(p.graph.Nodes, func(n *jobfile.Node) bool { return s.runs[n] && n.Name == name })
	})
	for _, w := range a.writers {
		if w.combined > 0 {
			counts := a.Counts[w.edge.To.Name]
			counts.RowsIn += w.combined
			a.Counts[w.edge.To.Name] = counts
		}
	}
	if err != nil {
		return err
	}
	a.Uploads = map[string][]byte{}
	for name, uploaded := range a.uploads {
		a.Uploads[name] = uploaded()
	}
	if share != nil {
		a.Share, err = share.Outcome()
	}
	return err
}

// A seal tells a task how many pieces another has sent it. Without seals a task could not trust its
// input: when an executor dies, PySpark ends the input of its Python workers as if that were all.
// A seal is shorter than any piece.
const sealSize = 8

var errIncomplete = errors.New("the task did not get all of its rows from Spark")

func (a *attempt) seal() error {
	for task, pieces := range a.sentTo {
		if err := writeFrame(a.shuffled, task, binary.BigEndian.AppendUint64(nil, pieces)); err != nil {
			return err
		}
	}
	return a.shuffled.Flush()
}

// receive puts the pieces that some tasks have sent on disk, since they come in any order.
func (a *attempt) receive(in io.Reader, senders int) ([]*stored, error) {
	spool, err := os.Create(filepath.Join(a.scratch, "shuffled"))
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	var content []byte
	var missing uint64
	for tag := uint32(0); tag != tagEnd; {
		tag, content, err = readFrame(in, content)
		switch {
		case err != nil:
			return nil, errIncomplete
		case len(content) == sealSize:
			senders, missing = senders-1, missing+binary.BigEndian.Uint64(content)
			continue
		case tag != tagEnd:
			missing, a.Received = missing-1, a.Received+xxh3.Hash(content)
		}
		if err := writeFrame(spool, tag, content); err != nil {
			return nil, err
		}
	}
	if senders != 0 || missing != 0 {
		return nil, errIncomplete
	}
	return scanPieces(spool.Name())
}

// wire returns the graph of the stage, and the source's share, if that is divided.
func (a *attempt) wire(p *plan, s *stage, runID string, pieces []*stored) (_ *executor.Graph, share distribute.Share, err error) {
	e := p.epoch(s.root)
	start := binary.BigEndian.AppendUint32(e[:], uint32(a.task))
	if source, ok := s.root.Component.(components.Source); ok {
		if divider, ok := source.(distribute.Divider); ok {
			described, err := a.read(numbered(sharePrefix, a.task))
			if err != nil {
				return nil, nil, err
			}
			share, err = divider.Share(described)
			if err != nil {
				return nil, nil, err
			}
			source = share
		}
		p.wrapped[s.root] = &countedSource{Source: source, start: start}
	}
	for _, c := range p.channels {
		if !slices.Contains(c.writers, s) || c.uploader() != nil {
			continue
		}
		send, err := a.sender(c)
		if err != nil {
			return nil, nil, err
		}
		w := newWriter(c, start, send)
		if packer, ok := c.edge.To.Component.(distribute.Packer); ok && c.packs() {
			w.pack = packer.Packing(runID)
		}
		a.writers = append(a.writers, w)
	}
	own := p.newPart(s.runs)
	p.load(own.feeds, pieces)
	for _, w := range a.writers {
		name := "rows for " + w.edge.To.Name
		if w.pack != nil { // it may reject rows in the output's name
			name = w.edge.To.Name
		}
		own.attach(name, w.edge, w)
	}
	for _, c := range p.channels {
		if slices.Contains(c.writers, s) && c.uploader() != nil {
			a.attachUploader(own, c, runID)
		}
	}
	own.dropUnusedServers()
	if limit := own.MaxRejects; limit != nil && limit.IsShare { // only the driver knows the whole
		own.MaxRejects = nil
	}
	return own.Graph, share, nil
}

func (a *attempt) sender(c *channel) (func(partition int, piece []byte) error, error) {
	if to := c.shuffleTo; to != nil {
		for partition := range to.tasks {
			a.sentTo[uint32(to.first+partition)] = 0
		}
		return func(partition int, piece []byte) error {
			a.mu.Lock()
			defer a.mu.Unlock()
			task := uint32(to.first + partition)
			a.sentTo[task]++
			a.Sent += xxh3.Hash(piece)
			return writeFrame(a.shuffled, task, piece)
		}, nil
	}
	f, err := os.Create(c.file(a.dir))
	if err != nil {
		return nil, err
	}
	a.files = append(a.files, f)
	return func(_ int, piece []byte) error { return writeFrame(f, 0, piece) }, nil
}

func (a *attempt) closeFiles() (err error) {
	for _, f := range a.files {
		err = errors.Join(err, writeFrame(f, tagEnd, nil), f.Close())
	}
	return err
}
