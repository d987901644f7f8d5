package file

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/schema"
)

// A record can be understood only with its file, which has the header, the separator and the like.
// So a replay reads the file again, where it was or where it has been moved to, and takes the record from it.

var (
	_ replay.Source = (*Input)(nil)
	_ replay.Origin = (*origin)(nil)
)

// Envelope implements [replay.Origin].
func (o *origin) Envelope(number int) replay.Envelope {
	u := o.unit(number)
	metadata := map[string]string{"file": u.name(), "line": strconv.FormatInt(u.block.Line(u.index), 10)}
	return replay.Envelope{Metadata: metadata, Wire: []byte(u.file.Hash)}
}

// placePattern finds the file before the name of a member of an archive, or else before the line or cell.
var placePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?s)^(.+?(?i:\.zip))/.+:|^(.+):`) })

var cellColumn = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`![A-Z]+(\d+)$`) })

// recordAt leaves the column out of a place in a workbook, since that depends on what was wrong.
func recordAt(place string) string { return cellColumn().ReplaceAllString(place, "!$1") }

func fileAt(place string) string {
	if match := placePattern().FindStringSubmatch(place); match != nil {
		return match[1] + match[2]
	}
	return ""
}

// relativeOf returns the path of a file below the base of the glob that it may have come from.
func (in *Input) relativeOf(name string) (string, bool) {
	for _, g := range in.globs() {
		if relative, ok := strings.CutPrefix(filepath.Clean(name), strings.TrimSuffix(g.base, "/")+"/"); ok {
			return relative, true
		}
	}
	return filepath.Base(name), false
}

// Gave implements [replay.Source].
func (in *Input) Gave(place string) bool {
	_, ok := in.relativeOf(fileAt(place))
	return ok
}

// replayedRows collects the rows of stored messages.
type replayedRows struct {
	messages []replay.Message
	// found has each message's rows, and failures the reason why it has none. A message that is in neither has not been found.
	found    map[int]components.Batch
	failures map[int]error
}

func (r *replayedRows) lacks(i int) bool { return r.found[i].Record == nil && r.failures[i] == nil }

// Decode implements [replay.Source].
func (in *Input) Decode(messages []replay.Message, out *components.Output) error {
	in.connect(nil)
	defer in.disconnect()
	rows := &replayedRows{messages, map[int]components.Batch{}, map[int]error{}}
	byFile := map[string][]int{}
	for i, message := range messages {
		name := fileAt(message.Place)
		if name == "" {
			rows.failures[i] = errors.New("the whole file was set aside; once it is mended, put it where the input finds it")
		} else {
			byFile[name] = append(byFile[name], i)
		}
	}
	for name, wanted := range byFile {
		in.findRecords(name, wanted, rows)
	}
	built, units := schema.NewRecordBuilder(in.metadata.Schema, len(messages)), []int32{}
	for i := range messages {
		if failure := rows.failures[i]; failure != nil {
			out.Reject(components.Batch{}, schema.RowError{Row: i, Err: failure})
			continue
		}
		batch := rows.found[i]
		for row := range batch.Len() {
			for c, column := range schema.PlainRecord(batch.Record).Columns() {
				built.Columns[c].AppendFrom(column, row)
			}
			units = append(units, int32(i))
		}
		batch.Record.Release()
	}
	out.Emit(components.Batch{Record: built.Finish(), Units: units})
	return nil
}

// findRecords leaves none of the wanted messages lacking.
func (in *Input) findRecords(name string, wanted []int, rows *replayedRows) {
	relative, _ := in.relativeOf(name)
	cause := errors.New("no file there or in move_to has this record in its place; put the file back")
	path := filepath.Clean(name)
	for n := -1; slices.ContainsFunc(wanted, rows.lacks) && (n < 0 || in.MoveTo != ""); n++ {
		if n >= 0 {
			path = numberedPath(filepath.Join(string(in.MoveTo), relative), n)
		}
		file, err := examine(in.store, path)
		if errors.Is(err, fs.ErrNotExist) && n >= 0 {
			break
		}
		if err == nil {
			err = in.searchFile(file, name, wanted, rows)
		}
		if store.UnlessMissing(err) != nil {
			cause = fmt.Errorf("%s: %w", shown(path), err)
		}
	}
	for _, i := range wanted {
		if rows.lacks(i) {
			cause = cmp.Or(in.decodeAlone(name, i, rows), cause)
		}
		if rows.lacks(i) {
			rows.failures[i] = cause
		}
	}
}

// searchFile takes a record for a stored one if it has the same place and text or, without text, lies in the same file.
func (in *Input) searchFile(file candidate, name string, wanted []int, rows *replayedRows) error {
	r := newReading(in, file)
	defer r.close()
	r.name = name
	hash := sync.OnceValues(func() (string, error) { return file.hashContent(in.store) })
	byRecord := map[string][]int{}
	for _, i := range wanted {
		record := recordAt(rows.messages[i].Place)
		byRecord[record] = append(byRecord[record], i)
	}
	return r.eachRecord(rows, func(from components.Origin, unit int) []int {
		return slices.DeleteFunc(slices.Clone(byRecord[recordAt(from.Place(unit))]), func(i int) bool {
			if text := from.Data(unit); text != nil {
				return !bytes.Equal(text, rows.messages[i].Data)
			}
			sum, err := hash()
			return err != nil || sum != string(rows.messages[i].Wire)
		})
	})
}

// decodeAlone is for a format whose records name their own columns, and so need no file.
func (in *Input) decodeAlone(name string, i int, rows *replayedRows) error {
	format, err := in.formatOf(name)
	if err != nil || !format.traits.RowsNameColumns || format.Envelope != "" || in.charset != nil {
		return err
	}
	// Blank lines keep the record in its place.
	place := rows.messages[i].Place
	line, _ := strconv.Atoi(place[strings.LastIndexByte(place, ':')+1:])
	if !slices.ContainsFunc(in.Metadata, func(item components.Entry[string]) bool { return item.Value == "line" }) {
		line = 1
	}
	content := append(bytes.Repeat([]byte{'\n'}, min(max(line-1, 0), schema.MaxRecordBytes)), rows.messages[i].Data...)
	plain := *format
	plain.wrapped = false
	r := newReading(in, candidate{Path: storedPath(filepath.Clean(name)), regular: true})
	defer r.close()
	r.Size = int64(len(content))
	r.format, r.opened, r.file = &plain, r.Stamp, &smallFile{Reader: *bytes.NewReader(content), info: store.Info{Stamp: r.Stamp}}
	return r.eachRecord(rows, func(components.Origin, int) []int { return []int{i} })
}

// eachRecord decodes the file, and gives each record's outcome to the messages that claim it and still lack one.
func (r *reading) eachRecord(rows *replayedRows, claim func(from components.Origin, unit int) []int) error {
	for {
		p, err := r.split()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var out components.Output
		if err := r.in.decode([]part{p}, &out); err != nil {
			return err
		}
		for _, emitted := range out.Batches {
			batch := emitted.Batch
			for row, end := 0, 0; row < batch.Len(); row = end {
				for end < batch.Len() && batch.Unit(end) == batch.Unit(row) {
					end++
				}
				for _, i := range claim(batch.Origin, batch.Unit(row)) {
					if rows.lacks(i) {
						rows.found[i] = batch.Slice(row, end)
					}
				}
			}
			batch.Record.Release()
		}
		for _, rejects := range out.Rejects {
			for _, failure := range rejects.Rows {
				for _, i := range claim(rejects.Batch.Origin, failure.Row) {
					if rows.lacks(i) {
						rows.failures[i] = failure.Err
					}
				}
			}
		}
		p.block.Release()
	}
}
