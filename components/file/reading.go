package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/schema"
)

// reading is one file on its way through a job.
type reading struct {
	candidate
	in *Input
	// name is the path as messages and metadata show it.
	name string
	// id is the start of its rows' ids. It costs a pass over the file, which most jobs never need.
	id func() string
	// pathHash stays the same if the file is moved with the job.
	pathHash uint64

	// format is set when the file is opened, and folders if its path has the values of some columns.
	format  *fileFormat
	folders *folderColumns
	// file is set for a regular file, with the stamp that it had when it was opened.
	file        store.File
	opened      store.Stamp
	prefetch    *prefetch // may be nil
	splitter    codec.Splitter
	skip        blockOffset // what an earlier run has done
	blockOffset             // what has been returned or skipped so far
	read        atomic.Int64
	reported    int64
	// fault is what keeps a watch from reading on.
	fault error
	// pending is the outcome of a read that looked ahead, or that the caller stopped waiting for.
	pending chan nextBlock

	mu      sync.Mutex
	closers []io.Closer
	closed  bool
	verdict
	firstBlock int // that of the first reject
}

// verdict says whether any row of a file was good, and else which was the first bad one.
type verdict struct {
	Good        bool
	Rejected    int
	FirstReject string
}

// blockOffset is a place in a file: after whole blocks, and after some records of the next if that is read in parts.
type blockOffset struct {
	Blocks  int `json:"blocks"`
	Records int `json:"records,omitempty"`
}

type nextBlock struct {
	block part
	err   error
}

func newReading(in *Input, file candidate) *reading {
	r := &reading{candidate: file, in: in, name: strings.ToValidUTF8(shown(file.path()), "\uFFFD")}
	if file.Path == standard {
		r.name = "stdin"
	}
	r.pathHash = xxh3.HashString(strings.TrimPrefix(file.path(), in.plan.Job.Dir+"/"))
	r.id = sync.OnceValue(r.identify)
	return r
}

// identify returns nothing for a pipe, whose content cannot be known beforehand.
func (r *reading) identify() string {
	if !r.regular {
		return ""
	}
	hash := r.Hash
	if hash == "" {
		var err error
		hash, err = r.hashContent(r.in.store)
		if err != nil || !r.unchanged(r.in.store) {
			return ""
		}
	}
	path := r.Path
	if r.in.Watch { // which may be sent the same file again, with no end of a run between
		hash += strconv.FormatInt(r.Modified, 10)
		path = path.moved(r.in.plan.Job.Dir, string(r.in.progress.position.FirstJob))
	}
	return strconv.FormatUint(xxh3.HashString(string(path)+"\x00"+hash), 36)
}

// next returns the next block, or io.EOF. A pipe may block for ever, so it is read on
// a goroutine of its own, which ends when the pipe gives data or is closed.
func (r *reading) next(ctx context.Context) (part, error) {
	if r.regular && r.pending == nil {
		return r.split()
	}
	if r.pending == nil {
		pending := make(chan nextBlock, 1)
		r.pending = pending
		go func() {
			block, err := r.split()
			pending <- nextBlock{block, err}
		}()
	}
	stopped := ctx.Done()
	if r.regular { // whose outcome is there already
		stopped = nil
	}
	select {
	case next := <-r.pending:
		r.pending = nil
		return next.block, next.err
	case <-stopped:
		return part{}, context.Cause(ctx)
	}
}

// endsHere reports whether no block follows. It looks ahead only once all bytes have been read.
func (r *reading) endsHere() bool {
	if !r.regular || r.read.Load() < r.Size {
		return false
	}
	block, err := r.split()
	r.pending = make(chan nextBlock, 1)
	r.pending <- nextBlock{block, err}
	return errors.Is(err, io.EOF)
}

func (r *reading) split() (part, error) {
	if r.splitter == nil {
		if err := r.open(); err != nil {
			return part{}, err
		}
	}
	for {
		block, err := r.splitter.Next()
		if err != nil {
			return part{}, err
		}
		if sized, ok := block.(interface{ Size() int64 }); ok { // it has read nothing yet
			r.read.Add(sized.Size())
		}
		p := part{file: r, number: r.Blocks + 1, first: r.Records}
		p.sheet, _ = block.(codec.Sheet)
		if some, ok := block.(*codec.Part); ok && !some.Last {
			r.Records = some.End
		} else {
			r.blockOffset = blockOffset{Blocks: p.number}
		}
		p.end = r.blockOffset
		if cmp.Or(r.Blocks-r.skip.Blocks, r.Records-r.skip.Records) <= 0 {
			block.Release()
			continue
		}
		if p.number == r.skip.Blocks+1 && p.first < r.skip.Records {
			block = blockTail{block, r.skip.Records - p.first}
		}
		if archive, ok := r.splitter.(*zipSplitter); ok {
			p.member = archive.member()
		}
		if weigher, ok := block.(codec.Weigher); ok {
			p.weight = weigher.Weight()
		}
		if r.folders != nil {
			block = folderBlock{block, r.folders}
		}
		p.block = block
		return p, nil
	}
}

// blockTail is a block without the first units, which an earlier run has done. Its schema made other parts of the block.
type blockTail struct {
	codec.Block
	first int
}

func (b blockTail) Decode() (codec.Decoded, error) {
	decoded, err := b.Block.Decode()
	if err != nil {
		return decoded, err
	}
	batch := components.Batch{Record: decoded.Record, Units: decoded.Units}
	rows := []int32{}
	for row := range batch.Len() {
		if batch.Unit(row) >= b.first {
			rows = append(rows, int32(row))
		}
	}
	tail := batch.Take(rows, nil)
	decoded.Record.Release()
	decoded.Record, decoded.Units = tail.Record, tail.Units
	decoded.Rejects = slices.DeleteFunc(decoded.Rejects, func(reject schema.RowError) bool { return reject.Row < b.first })
	return decoded, nil
}

func (r *reading) open() error {
	if err := r.openFile(); err != nil {
		return err
	}
	columns, err := r.planFolderColumns()
	if err != nil {
		return err
	}
	return r.openAs(columns)
}

// openAs makes the splitter, for the given columns of the file's content.
func (r *reading) openAs(columns *arrow.Schema) error {
	target := r.in.target
	target.Schema = columns
	if target.Filter != nil && r.folders != nil {
		target.Filter = folderFilter{target.Filter, r.folders}
	}
	if r.format == zipFormat {
		return r.splitZip(target)
	}
	if r.format.split == nil {
		r.in.planSplitter(r.in.blankPlan(), r.format)
	}
	open := r.content
	if r.prefetch != nil && !r.format.traits.RandomAccess {
		open = r.prefetch.content
	}
	content, err := open()
	if err := cmp.Or(r.format.fault, err); err != nil {
		return err
	}
	if r.regular && !r.format.traits.RandomAccess {
		content = fullReader{content}
	}
	r.splitter, err = r.format.split(content, target)
	return err
}

func (r *reading) closeLater(c io.Closer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		c.Close()
	} else {
		r.closers = append(r.closers, c)
	}
}

func (r *reading) close() {
	if r.prefetch != nil {
		r.prefetch.stop()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.closers {
		c.Close()
	}
	r.closers, r.closed = nil, true
}

// newBytes returns how much of the file has been read since the last call.
func (r *reading) newBytes() int64 {
	n := r.read.Load() - r.reported
	r.reported += n
	return n
}

// count notes what a part gave. Its rejects are numbered from first.
func (r *reading) count(p part, good bool, rejects []schema.RowError, first int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Good, r.Rejected = r.Good || good, r.Rejected+len(rejects)
	if !r.Good && len(rejects) > 0 && (r.FirstReject == "" || p.number < r.firstBlock) {
		r.FirstReject, r.firstBlock = fmt.Sprintf("line %d: %v", p.block.Line(rejects[0].Row-first), rejects[0].Err), p.number
	}
}

// allRejected returns an error for a file without one good row, which is more likely the wrong file than bad rows.
func (r *reading) allRejected() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Good || r.Rejected == 0 {
		return nil
	}
	return fmt.Errorf("%s: every row was rejected (%d in all); check the file's format and the schema. The first is %s",
		r.name, r.Rejected, r.FirstReject)
}
