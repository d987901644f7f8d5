package http

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/internal/transcode"
	"github.com/jobrun/jobrun/schema"
)

// Input reads a file, or the pages of an API. Each page is fetched whole before any of its rows goes on.
type Input struct {
	Connection *Connection            `yaml:"connection" required:"true" doc:"The http connection."`
	Path       string                 `yaml:"path" doc:"What follows the connection's url."`
	Query      components.Map[string] `yaml:"query" doc:"Query parameters. Their values are escaped."`
	Headers    components.Map[string] `yaml:"headers" doc:"Further headers."`
	Format     components.Format      `yaml:"format" doc:"The format of each page. The default comes from the path's extension, or else is json."`
	components.Input
	Pages       Pages        `yaml:"pages" doc:"How the next page is found: link, or a mapping."`
	Incremental *Incremental `yaml:"incremental" doc:"Reads only the rows that earlier runs have not: a column, or a mapping."`
	AllowEmpty  bool         `yaml:"allow_empty" doc:"Go on when there are no rows, even if that replaces an output with an empty one."`

	newSplitter func(io.Reader, components.Target) (components.Splitter, error)
	target      components.Target
	metadata    *components.Metadata[int64]

	run     *components.Run
	tracker *tracker // nil unless incremental
	// first is the address without any page, and next is nil once the last has been fetched.
	first, next    *url.URL
	current        *page
	pages, records int64
	// barren counts the latest pages that had no good row.
	barren int
	// fetched has a hash of each address, and of the records of each page, to tell a loop.
	fetched map[uint64]bool
	shifts  shifts
}

const maxBarrenPages = 100

// page is an answer, in a file without a name.
type page struct {
	components.Splitter
	number, size, records int64
	response              *http.Response
	file                  *os.File
	content               io.Closer
	hash                  *xxh3.Hasher
	good                  bool // it has a row that is no reject
}

// Plan implements [components.Component].
func (in *Input) Plan(p *components.Plan) {
	in.Pages.plan(p)
	checkHeaderNames(p, in.Headers)
	address, err := in.Connection.resolve(in.Path)
	if err != nil || strings.Contains(in.Path, "://") {
		p.Fault("path", "path is what follows the connection's url, with %% written as %%25, and # as %%23")
		return
	}
	in.Format = in.Format.ForFile(strings.ToLower(path.Ext(address.Path))).ForFile("")
	if _, err := transcode.Charset(in.Format.Encoding); err != nil {
		p.Fault("format.encoding", "%w", err)
	}
	in.newSplitter = in.Format.PlanSplitter(p, &in.Input)
	if in.Schema == nil {
		p.Fault("", "schema is required: list the columns and their types, as in schema: {id: long, name: string}")
		return
	}
	in.target = in.Target(p)
	in.metadata = components.PlanMetadata(p, &in.Input, func(name string) (components.Item[int64], error) {
		if name != "page" {
			return components.Item[int64]{}, schema.Unknown("metadata item", name, []string{"page"})
		}
		return components.Item[int64]{Type: schema.Long, Append: func(b *schema.Builder, n int64) { b.Int64s = append(b.Int64s, n) }}, nil
	})
	if in.Incremental != nil {
		in.Incremental.plan(p, in.Schema)
		p.Fingerprint = fmt.Sprintf("%q %q %q", address, in.Query, in.Schema.Field(max(in.Incremental.index, 0)))
	}
}

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	return components.Delivers{
		Guarantee: components.Ends, Incremental: in.Incremental != nil, AllowEmpty: in.AllowEmpty, NoRawData: in.Format.Binary(),
	}
}

// Open starts at the first page. After a passing fault it goes on with the page that failed.
func (in *Input) Open(_ context.Context, run *components.Run) error {
	in.run = run
	if in.next != nil {
		return nil
	}
	in.first, _ = in.Connection.resolve(in.Path) // Plan has checked it
	for _, param := range in.Query {
		in.first = withParam(in.first, param.Key, param.Value)
	}
	if in.Incremental != nil {
		var stored position
		if run.Saved != nil && json.Unmarshal(run.Saved, &stored) != nil {
			return errors.New("its stored position is damaged; reset this input with `jobrun state JOB --reset COMPONENT`")
		}
		in.tracker = newTracker(stored)
		if in.Incremental.Param != "" && stored.Text != "" {
			in.first = withParam(in.first, in.Incremental.Param, stored.Text)
		}
	}
	in.next, in.pages, in.records, in.fetched = in.Pages.counted(in.first, 0, 0), 0, 0, map[uint64]bool{}
	return nil
}

// Read decodes as well, since the next page may depend on the rows of this one.
func (in *Input) Read(ctx context.Context, _ components.Limit) (components.Chunk, error) {
	if in.current == nil && in.next == nil {
		if t := in.tracker; t != nil && t.below && !t.reached && t.ceiling(in.Schema.Field(in.Incremental.index).Type) == math.MaxInt64 {
			return components.Chunk{}, fmt.Errorf("every row has a lower %s than %s, up to which earlier runs have read; if the server has "+
				"started again, read it anew with `jobrun state JOB --reset COMPONENT`", in.Incremental.Column, t.stored.Text)
		}
		return components.Chunk{}, io.EOF
	}
	number := in.pages + 1
	chunk, err := in.readBlock(ctx)
	if err != nil {
		err = fmt.Errorf("page %d of %s: %w", number, in.first.Path, err)
	}
	return chunk, err
}

func (in *Input) readBlock(ctx context.Context) (components.Chunk, error) {
	if in.current == nil {
		if err := in.fetch(ctx); err != nil {
			return components.Chunk{}, errors.Join(err, in.closePage())
		}
	}
	p := in.current
	block, err := p.Next()
	if errors.Is(err, io.EOF) {
		chunk := components.Chunk{Bytes: p.size, Decode: func(*components.Output) error { return nil }}
		return chunk, errors.Join(in.turnPage(), in.closePage())
	} else if err != nil {
		return components.Chunk{}, err
	}
	decoded, err := block.Decode()
	if err != nil {
		return components.Chunk{}, err
	}
	from := &origin{block, in.first.Path, p.number}
	batch := components.Batch{Record: decoded.Record, Origin: from, Units: decoded.Units}
	records := batch.Len() + len(decoded.Rejects)
	p.records, p.good = p.records+int64(records), p.good || batch.Len() > 0
	for row := range batch.Len() {
		text := block.Text(batch.Unit(row))
		_, _ = p.hash.Write(text) // it cannot fail
		if len(text) > 0 && in.Pages.watchesShifts() {
			in.shifts.note(xxh3.Hash(text), p.number)
		}
	}
	if in.tracker != nil {
		rows, bad := in.tracker.fresh(batch.Record, in.Incremental.index)
		for _, fault := range bad {
			decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: batch.Unit(fault.Row), Err: fault.Err})
		}
		batch = batch.Take(rows, nil)
		decoded.Record, decoded.Units = batch.Record, batch.Units
	}
	return components.Chunk{
		Messages: records,
		Decode: func(out *components.Output) error {
			in.metadata.Emit(out, decoded, from, func(int) int64 { return p.number })
			return nil
		},
		Done: func() error {
			block.Release()
			return nil
		},
	}, nil
}

func (in *Input) fetch(ctx context.Context) error {
	dir, err := in.run.Dir()
	if err != nil {
		return err
	}
	p := &page{number: in.pages + 1, hash: xxh3.New()}
	p.file, err = spill.Create(dir)
	if err != nil {
		return err
	}
	in.current = p
	get := call{method: http.MethodGet, address: in.next, header: http.Header{"Accept": {contentType(&in.Format) + ", */*;q=0.1"}}}
	for _, header := range in.Headers {
		get.header.Set(header.Key, header.Value)
	}
	err = in.run.Borrow(ctx, func(c components.Conn) (err error) {
		p.response, err = c.(*conn).do(ctx, get, p.file) //nolint:bodyclose // do has
		return err
	})
	if err != nil {
		return err
	}
	if p.response.StatusCode == http.StatusAccepted {
		return components.Passing(errors.New("the server answered 202 Accepted, so the data is not ready"))
	}
	if in.tracker != nil && p.number == 1 {
		in.tracker.began, err = http.ParseTime(p.response.Header.Get("Date"))
		if err != nil {
			in.tracker.began = time.Now()
		}
	}
	p.size, err = p.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return in.split(p)
}

func (in *Input) split(p *page) (err error) {
	var content io.Reader = io.NewSectionReader(p.file, 0, p.size)
	if empty, err := in.isEmpty(p); err != nil {
		return err
	} else if empty {
		content = strings.NewReader("[]")
	}
	if !in.Format.Traits().RandomAccess {
		unpacked, err := transcode.Decompress(content, in.Format.Compression)
		if err != nil {
			return err
		}
		p.content, content = unpacked, unpacked
	}
	if !in.Format.Binary() {
		_, params, _ := mime.ParseMediaType(p.response.Header.Get("Content-Type"))
		charset, err := transcode.Charset(cmp.Or(in.Format.Encoding, params["charset"]))
		if err != nil {
			return err
		}
		content, err = transcode.ToUTF8(content, charset)
		if err != nil {
			return err
		}
	}
	p.Splitter, err = in.newSplitter(content, in.target)
	return err
}

// turnPage finds the next page, and refuses one that has been read before.
func (in *Input) turnPage() (err error) {
	p := in.current
	if err := in.checkIsPage(p); err != nil {
		return err
	}
	rows := p.hash.Sum64()
	if in.Pages.Page+in.Pages.Offset != "" && rows != xxh3.Hash(nil) && in.fetched[rows] {
		return errors.New("it has the rows of an earlier page, so the server seems to ignore the parameter under pages")
	}
	if in.Pages.watchesShifts() {
		if err := in.shifts.check(p, in.Format.Envelope); err != nil {
			return err
		}
	}
	in.barren++
	if p.good {
		in.barren = 0
	}
	if in.Pages.Page+in.Pages.Offset != "" && in.barren > maxBarrenPages {
		return fmt.Errorf("%d pages in a row had only rejects, so the pages might never end; check format and schema", maxBarrenPages)
	}
	address := in.next.String()
	in.fetched[rows], in.fetched[xxh3.HashString(address)] = true, true
	in.pages, in.records = p.number, in.records+p.records
	in.next, err = in.after(p)
	switch {
	case in.next == nil || !in.fetched[xxh3.HashString(in.next.String())]:
		return err
	case p.records == 0 && in.next.String() == address: // a feed keeps its cursor once it has no more
		in.next = nil
		return nil
	}
	return errors.New("it leads back to a page that has been read, so the pages would never end")
}

func (in *Input) closePage() error {
	p := in.current
	if p == nil {
		return nil
	}
	in.current = nil
	if p.content != nil {
		p.content.Close()
	}
	return p.file.Close()
}

// Save implements [components.Saver].
func (in *Input) Save() ([]byte, error) {
	if in.tracker == nil {
		return nil, nil
	}
	return json.Marshal(in.tracker.next)
}

// Close implements [components.Source].
func (in *Input) Close(context.Context) error { return in.closePage() }

// origin is a block of a page.
type origin struct {
	codec.Block
	path string
	page int64
}

func (o *origin) Place(unit int) string {
	return fmt.Sprintf("%s, page %d, line %d", o.path, o.page, o.Line(unit))
}

func (o *origin) Data(unit int) []byte { return o.Text(unit) }

// AppendID names a row by its page and its text, since a whole page may be one line.
func (o *origin) AppendID(dst []byte, unit int) []byte {
	dst = fmt.Appendf(dst, "%d.%d.%d.", o.page, o.Line(unit), unit)
	return strconv.AppendUint(dst, xxh3.Hash(o.Text(unit)), 36)
}
