package file

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/transcode"
	"github.com/jobrun/jobrun/schema"
)

// dialect is how an output spells a file that can be appended to. It is stored with a pending
// append, which the next run must be able to finish even if the job has been edited.
type dialect struct {
	Format      string `json:"format"`
	Compression string `json:"compression,omitempty"`
	Encoding    string `json:"encoding,omitempty"`
	// Lines says that each row ends with a line break.
	Lines bool `json:"lines,omitempty"`
	// Heading is the header in UTF-8, and Start the first bytes of a new file.
	Heading string `json:"heading,omitempty"`
	Start   []byte `json:"start,omitempty"`
	// Quote and Escape keep a line break in a CSV cell from ending its row. Either may be zero.
	Quote  byte `json:"quote,omitempty"`
	Escape byte `json:"escape,omitempty"`
}

func (d dialect) traits() components.FormatTraits {
	return (&components.Format{Type: d.Format}).Traits()
}

// seam says how rows are joined to what a file has.
type seam struct {
	// Lead comes first: the header in an empty file, or else the end of the last line if that is missing.
	Lead []byte `json:"lead,omitempty"`
	// LineEnd is the file's own, if that is not a line feed.
	LineEnd string `json:"line_end,omitempty"`
}

func (d dialect) charset() encoding.Encoding {
	charset, _ := transcode.Charset(d.Encoding) // it was checked when the job was planned
	return charset
}

// pack returns bytes as the file holds them.
func (d dialect) pack(data []byte) []byte {
	if d.Compression == "" || len(data) == 0 {
		return data
	}
	return transcode.Compress(nil, data, d.Compression)
}

func (d dialect) encode(text string) []byte {
	if charset := d.charset(); charset != nil {
		text, _ = charset.NewEncoder().String(text) // every character set has line ends
	}
	return []byte(text)
}

// seamOf checks that rows can be added to a file.
func (d dialect) seamOf(f *os.File, size int64) (seam, error) {
	if size == 0 {
		return seam{Lead: d.Start}, nil
	}
	s, err := d.readSeam(f, size)
	if err != nil {
		return s, fmt.Errorf("cannot append to %s: %w; use another path, or if_exists: replace", f.Name(), err)
	}
	return s, nil
}

func (d dialect) readSeam(f *os.File, size int64) (s seam, err error) {
	content, err := transcode.Decompress(io.NewSectionReader(f, 0, size), d.Compression)
	if err != nil {
		return s, err
	}
	defer content.Close()
	if !d.Lines {
		return s, d.checkMarkers(f, size)
	}
	if d.traits().OneLine {
		s.LineEnd, err = d.readTop(bufio.NewReader(content))
		if err != nil {
			return s, err
		}
	}
	lineEnd := cmp.Or(s.LineEnd, "\n")
	ended, err := d.endsWith(f, size, d.encode(lineEnd[len(lineEnd)-1:]))
	if !ended {
		s.Lead = d.pack(d.encode(lineEnd))
	}
	return s, err
}

// checkMarkers is for a binary file whose header says how its blocks are read.
func (d dialect) checkMarkers(f *os.File, size int64) error {
	marker := int64(d.traits().MarkerBytes)
	if marker == 0 {
		return nil
	}
	start, end := make([]byte, min(size, int64(len(d.Start)))), make([]byte, marker)
	if _, err := f.ReadAt(start, 0); err != nil {
		return err
	}
	if !bytes.Equal(start, d.Start) {
		return errors.New("it has another schema or compression than the job writes, or another program wrote it")
	}
	if _, err := f.ReadAt(end, size-marker); err != nil {
		return err
	}
	if !bytes.HasSuffix(d.Start, end) {
		return errors.New("its last block is cut short")
	}
	return nil
}

// readTop checks a file's encoding and first line, and returns how that ends.
func (d dialect) readTop(content *bufio.Reader) (lineEnd string, err error) {
	start, _ := content.Peek(len(transcode.ByteOrderMark)) // a fault shows again below
	for _, mark := range []string{transcode.ByteOrderMark, "\xff\xfe", "\xfe\xff"} {
		if bytes.HasPrefix(start, []byte(mark)) && mark != string(d.encode(transcode.ByteOrderMark)) {
			return "", fmt.Errorf("its byte-order mark shows another encoding than the job's, %s", cmp.Or(d.Encoding, "utf-8"))
		}
	}
	text, err := transcode.ToUTF8(content, d.charset())
	if err != nil {
		return "", err
	}
	line, lineEnd, err := d.firstLine(bufio.NewReader(io.LimitReader(text, schema.MaxRecordBytes)))
	if err != nil {
		return "", err
	}
	// Another program may have quoted the names.
	plain := strings.NewReplacer(`"`, "", "\r", "", "\n", "")
	if have, want := plain.Replace(line), plain.Replace(d.Heading); want != "" && have != want {
		return "", fmt.Errorf("its columns are %.200q, but the job writes %.200q", have, want)
	}
	if check := d.traits().CheckAppend; check != nil {
		return lineEnd, check(line)
	}
	return lineEnd, nil
}

func (d dialect) firstLine(text *bufio.Reader) (line, lineEnd string, err error) {
	var read strings.Builder
	cells := quoting{quote: d.Quote, escape: d.Escape}
	for {
		c, err := text.ReadByte()
		if errors.Is(err, io.EOF) {
			return read.String(), "", nil
		} else if err != nil {
			return "", "", err
		}
		switch bare := cells.bare(c); {
		case bare && c == '\n':
			return read.String(), "", nil
		case bare && c == '\r':
			if next, _ := text.Peek(1); string(next) == "\n" || string(next) == "\r" {
				return read.String(), "\r\n", nil
			}
			return read.String(), "\r", nil
		}
		read.WriteByte(c)
	}
}

// endsWith reports whether the content is empty or has the given end.
func (d dialect) endsWith(f *os.File, size int64, end []byte) (bool, error) {
	start := make([]byte, min(size, int64(len(d.Start))))
	if _, err := f.ReadAt(start, 0); err != nil {
		return false, err
	}
	own := bytes.Equal(start, d.Start)
	if d.Compression == "" {
		last := make([]byte, min(size, int64(len(end))))
		_, err := f.ReadAt(last, size-int64(len(last)))
		return bytes.Equal(last, end) || own && size == int64(len(start)), err
	}
	if own { // which spares unpacking all of it
		return true, nil
	}
	content, err := transcode.Decompress(io.NewSectionReader(f, 0, size), d.Compression)
	if err != nil {
		return false, err
	}
	defer content.Close()
	last := bytes.Clone(end)
	_, err = io.Copy(writerFunc(func(p []byte) error {
		last = append(last, p[max(0, len(p)-len(end)):]...)
		last = last[len(last)-len(end):]
		return nil
	}), content)
	if err == nil && transcode.Padded(content) {
		err = errors.New("it is padded with zeros, after which gzip reads no further")
	}
	return bytes.Equal(last, end), err
}

// copyRows copies rows as the output has encoded them, and gives them another line end unless that is empty.
func (d dialect) copyRows(dst io.Writer, rows io.Reader, lineEnd string) error {
	const chunk = 1 << 20
	if lineEnd == "" {
		_, err := io.Copy(dst, bufio.NewReaderSize(rows, chunk))
		return err
	}
	content, err := transcode.Decompress(rows, d.Compression)
	if err != nil {
		return err
	}
	defer content.Close()
	packed := bufio.NewWriterSize(writerFunc(func(p []byte) error { return writeAll(dst, d.pack(p)) }), chunk)
	charset := cmp.Or(d.charset(), encoding.Nop)
	encoded := transform.NewWriter(packed, charset.NewEncoder())
	cells := quoting{quote: d.Quote, escape: d.Escape}
	var changed []byte
	_, err = io.Copy(writerFunc(func(text []byte) error {
		changed = changed[:0]
		for _, c := range text {
			if cells.bare(c) && c == '\n' {
				changed = append(changed, lineEnd...)
			} else {
				changed = append(changed, c)
			}
		}
		return writeAll(encoded, changed)
	}), charset.NewDecoder().Reader(content))
	return errors.Join(err, encoded.Close(), packed.Flush())
}

// quoting follows CSV text byte by byte.
type quoting struct {
	quote, escape   byte
	quoted, escaped bool
}

// bare takes the next byte, and reports whether it is neither quoted nor escaped.
func (q *quoting) bare(c byte) bool {
	switch {
	case q.escaped:
		q.escaped = false
	case c != 0 && c == q.quote:
		q.quoted = !q.quoted
	case c != 0 && c == q.escape:
		q.escaped = true
	default:
		return !q.quoted
	}
	return false
}

type writerFunc func(p []byte) error

func (w writerFunc) Write(p []byte) (int, error) { return len(p), w(p) }
