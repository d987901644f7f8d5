package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/zeebo/xxh3"
	"golang.org/x/text/encoding"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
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
	format  components.Format
	folders *folderColumns
	// steady is set for a regular file.
	steady    *steadyFile
	headStart *headStart // may be nil
	// readsLate says that blocks read from the file when they are decoded.
	readsLate   bool
	splitter    codec.Splitter
	skip        blockOffset // what an earlier run has done
	blockOffset             // what has been returned or skipped so far
	read        atomic.Int64
	reported    int64
	// pending is the outcome of a read that looked ahead, or that the caller stopped waiting for.
	pending chan nextBlock

	mu      sync.Mutex
	closers []io.Closer
	closed  bool
	// These say whether any row was good, and else which was the first bad one.
	good        bool
	rejected    int
	firstReject error
	firstBlock  int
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
	r := &reading{candidate: file, in: in, name: strings.ToValidUTF8(file.path(), "\uFFFD")}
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
		if hash, err = hashFile(r.path()); err != nil || !r.unchanged() {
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
	select {
	case next := <-r.pending:
		r.pending = nil
		return next.block, next.err
	case <-ctx.Done():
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
		if weigher, ok := block.(codec.Weigher); ok {
			p.weight = weigher.Weight()
		}
		p.block = r.withFolders(block)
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

func (r *reading) withFolders(block codec.Block) codec.Block {
	if r.folders == nil {
		return block
	}
	return folderBlock{block, r.folders}
}

func (r *reading) open() (err error) {
	if r.format, err = r.in.formatOf(r.path()); err != nil {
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
	format, target := r.format, r.in.target
	target.Schema = columns
	split, err := r.in.splitterFor(format)
	if err != nil {
		return err
	}
	var content io.Reader
	if r.headStart != nil {
		content = r.headStart.content()
	} else {
		content, err = r.openContent(format)
	}
	if err != nil {
		return err
	}
	r.readsLate = format.Traits().RandomAccess
	if r.regular && !r.readsLate {
		content = fullReader{content}
	}
	r.splitter, err = split(content, target)
	return err
}

// openFile leaves it to the caller to name the file in an error.
func (r *reading) openFile() (f *os.File, err error) {
	switch {
	case r.Path == standard:
		return os.Stdin, nil
	case r.regular:
		f, err = openToRead(string(r.Path))
	default:
		f, err = os.Open(r.path())
		err = errors.Unwrap(err)
	}
	if err != nil {
		return nil, err
	}
	r.closeLater(f)
	if !r.regular {
		return f, nil
	}
	r.steady = &steadyFile{file: f, mayGrow: !r.in.incremental()}
	r.steady.opened, err = stampOfOpen(f)
	if err == nil && r.in.incremental() && !r.steady.opened.sameWrite(r.stamp) {
		err = errChanged
	}
	return f, err
}

// explain names the file in an error, and blames a change of the file if there was one.
func (r *reading) explain(err error) error {
	if !errors.Is(err, errChanged) && r.steady != nil && errors.Is(r.steady.check(), errChanged) {
		err = fmt.Errorf("%w (%w)", errChanged, err)
	}
	if errors.Is(err, errChanged) {
		return fmt.Errorf("%s: %w; run the job once it is complete, or raise settle", r.name, err)
	}
	return fmt.Errorf("%s: %w", r.name, err)
}

func (r *reading) openContent(format components.Format) (io.Reader, error) {
	f, err := r.openFile()
	if err != nil {
		return nil, err
	}
	if r.regular && r.Size == 0 && compressed(format) {
		return nil, damaged(format.Compression, errors.New("it is empty"))
	}
	if format.Traits().RandomAccess {
		content, copied, err := seekable(f)
		if err == nil {
			r.closeLater(copied)
		}
		return content, err
	}
	var raw io.Reader = f
	if r.regular {
		r.steady.cutRowsPass = !compressed(format) && format.Traits().CutRowsPass
		raw = r.steady
	}
	content, decompressor, err := unwrap(countingReader{raw, &r.read}, format, r.in.charset)
	if err == nil && r.regular { // a pipe may still be in a read when the input closes
		r.closeLater(decompressor)
	}
	return content, err
}

// unwrap returns what a format reads: the content decompressed and, unless it is binary, as UTF-8.
// For a format that needs random access, r is the file itself.
func unwrap(r io.Reader, format components.Format, charset encoding.Encoding) (io.Reader, io.Closer, error) {
	switch traits := format.Traits(); {
	case traits.RandomAccess:
		return seekable(r.(*os.File))
	case traits.CompressedInside:
		return r, io.NopCloser(nil), nil
	}
	content, err := decompress(r, format.Compression)
	if err != nil || format.Binary() {
		return content, content, err
	}
	text, err := toUTF8(content, charset)
	if err != nil {
		content.Close()
	}
	return text, content, err
}

// compressed reports whether a file is wrapped in a compression as a whole.
func compressed(format components.Format) bool {
	return (format.Compression == "gzip" || format.Compression == "zstd") && !format.Traits().CompressedInside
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
	if r.headStart != nil {
		r.headStart.stop()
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
	r.good, r.rejected = r.good || good, r.rejected+len(rejects)
	if !r.good && len(rejects) > 0 && (r.firstReject == nil || p.number < r.firstBlock) {
		r.firstReject, r.firstBlock = fmt.Errorf("line %d: %w", p.block.Line(rejects[0].Row-first), rejects[0].Err), p.number
	}
}

// allRejected returns an error for a file without one good row, which is more likely the wrong file than bad rows.
func (r *reading) allRejected() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.good || r.rejected == 0 {
		return nil
	}
	return fmt.Errorf("%s: every row was rejected (%d in all); check the file's format and the schema. The first is %w",
		r.name, r.rejected, r.firstReject)
}

type countingReader struct {
	io.Reader
	count *atomic.Int64
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count.Add(int64(n))
	return n, err
}

// fullReader fills every buffer, so that a file's blocks do not depend on how its bytes arrive.
type fullReader struct{ io.Reader }

func (f fullReader) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = f.Reader.Read(p[n:])
		n += more
	}
	return n, err
}
