package file

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Hive, Spark and DuckDB keep the value of a partition column in a folder called name=value, and often nowhere else.

// nullFolder is the value that stands for null.
const nullFolder = "__HIVE_DEFAULT_PARTITION__"

// partitionFolders returns the names and the values, still escaped, of a file's folders, from the outermost.
func partitionFolders(path string) (folders components.Map[string]) {
	if !strings.Contains(path, "=") {
		return nil
	}
	for segment := range strings.SplitSeq(filepath.Dir(path), "/") {
		if name, value, ok := strings.Cut(segment, "="); ok && name != "" {
			folders = append(folders, components.Entry[string]{Key: unescapeFolder(name), Value: value})
		}
	}
	return folders
}

// unescapeFolder takes a percent sign that starts no escape for itself.
func unescapeFolder(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// appendFolderValue escapes what could not be in a folder's name, or would be read back as something else.
func appendFolderValue(dst, value []byte) []byte {
	if len(value) == 0 { // for which Spark has no other spelling either
		return append(dst, nullFolder...)
	}
	for i, c := range value {
		if c < ' ' || c == '%' || c == '/' || c == '=' || c == '\\' || i == 0 && string(value) == nullFolder {
			dst = fmt.Appendf(dst, "%%%02X", c)
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}

// folderColumns fills the declared columns that a file has only in its path.
type folderColumns struct {
	declared codec.Target
	// values has one row for each such column, and nil for the others.
	values []arrow.Array
}

// planFolderColumns returns the columns to take from the file's content, and sets r.folders if the path has others.
func (r *reading) planFolderColumns() (*arrow.Schema, error) {
	declared := r.in.Schema
	if !r.regular {
		return declared, nil
	}
	texts := r.in.folderTexts(r.path())
	if len(texts) == 0 {
		return declared, nil
	}
	// This spares all further work for a file that shows all declared names at its top, as jobrun's own do.
	first, all := r.firstNames(), true
	for i := range declared.NumFields() {
		all = all && slices.Contains(first, declared.Field(i).Name)
	}
	if all {
		return declared, nil
	}
	has := r.contentHas(texts, first)
	folders := &folderColumns{declared: r.in.target, values: make([]arrow.Array, declared.NumFields())}
	var own []arrow.Field
	for i, field := range declared.Fields() {
		text, inPath := texts[i]
		if !inPath || has(i) {
			own = append(own, field)
			continue
		}
		value, err := parseFolderValue(field, text, r.in.target.Times(nil))
		if err != nil {
			return nil, fmt.Errorf("the folder %s=%s: %w", field.Name, text, err)
		}
		r.folders, folders.values[i] = folders, value
		if r.format.traits.RowsNameColumns { // so any later row may have a value of its own
			field.Nullable = true
			own = append(own, field)
		}
	}
	return r.in.sharedSchema(own), nil
}

// folderTexts returns what a file's folders say of declared columns, by the columns' indexes.
func (in *Input) folderTexts(path string) map[int]string {
	if folder, _ := filepath.Split(path); folder != in.lastFolder {
		in.lastFolder, in.lastFolderTexts = folder, map[int]string{}
		for _, folder := range partitionFolders(path) {
			if i, err := schema.Find(in.Schema.Fields(), folder.Key); err == nil {
				in.lastFolderTexts[i] = folder.Value
			}
		}
	}
	return in.lastFolderTexts
}

func parseFolderValue(field arrow.Field, text string, times schema.TimeFormat) (arrow.Array, error) {
	column := schema.NewBuilder(field.Type, 1)
	isNull := text == nullFolder || field.Type.ID() != arrow.STRING && (text == "" || text == "NULL")
	switch {
	case isNull && !field.Nullable:
		return nil, errors.New("it stands for null, but the column is declared not null")
	case isNull:
		column.AppendNull()
	default:
		if err := column.AppendFormatted([]byte(unescapeFolder(text)), &times); err != nil {
			return nil, err
		}
	}
	return column.Finish(), nil
}

// withoutFolderColumns returns the declared columns that the folders of the first file do not name.
func (in *Input) withoutFolderColumns() *arrow.Schema {
	fields, path := in.Schema.Fields(), string(in.Path[0])
	if files, _ := in.samples(); len(files) > 0 { // the run reports what keeps it from listing
		path = files[0].path()
	}
	for _, folder := range partitionFolders(path) {
		if i, err := schema.Find(fields, folder.Key); err == nil {
			fields = slices.Delete(fields, i, i+1)
		}
	}
	return schema.Of(fields...)
}

// sharedSchema gives files with the same columns the same schema, by which their format shares its decoder.
func (in *Input) sharedSchema(fields []arrow.Field) *arrow.Schema {
	if slices.EqualFunc(fields, in.Schema.Fields(), arrow.Field.Equal) {
		return in.Schema
	}
	columns := schema.Of(fields...)
	shared, _ := in.schemas.LoadOrStore(columns.String(), columns)
	return shared.(*arrow.Schema)
}

// contentHas tells which of the columns that a file's folders name, by their index, are in the file itself.
func (r *reading) contentHas(named map[int]string, names []string) func(column int) bool {
	if columns, err := r.readSchema(); err == nil {
		names = schema.Names(columns.Fields())
	} else if !r.format.traits.RowsNameColumns { // also for a column of a type that the job leaves out
		return r.hasByTrial(named)
	}
	return func(column int) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, r.in.Schema.Field(column).Name) })
	}
}

// firstNames returns the columns that the start of the file shows. If it cannot be opened, reading it will say why.
func (r *reading) firstNames() []string {
	if r.format.traits.FirstNames == nil {
		return nil
	}
	trial := r.again()
	defer trial.close()
	content, err := trial.content()
	if err != nil {
		return nil
	}
	return r.format.traits.FirstNames(bufio.NewReaderSize(io.LimitReader(content, schema.MaxRecordBytes), 256))
}

// hasByTrial reads the start of the file with and without the columns.
func (r *reading) hasByTrial(named map[int]string) func(column int) bool {
	reads := func(with func(column int) bool) bool {
		var fields []arrow.Field
		for i, field := range r.in.Schema.Fields() {
			_, inPath := named[i]
			field.Nullable = !inPath
			if !inPath || with(i) {
				fields = append(fields, field)
			}
		}
		return r.readsAs(r.in.sharedSchema(fields))
	}
	if r.format.traits.Positional {
		all := !reads(func(int) bool { return false })
		return func(int) bool { return all }
	}
	return func(column int) bool { return reads(func(i int) bool { return i == column }) }
}

// readsAs reports whether the start of the file can be read with some columns.
func (r *reading) readsAs(columns *arrow.Schema) bool {
	trial := r.again()
	defer trial.close()
	if trial.openAs(columns) != nil {
		return false
	}
	block, err := trial.splitter.Next()
	if err != nil {
		return errors.Is(err, io.EOF)
	}
	defer block.Release()
	if !r.format.traits.Positional {
		return true
	}
	decoded, err := block.Decode()
	return err == nil && decoded.Record.NumRows() > 0
}

// folderBlock is a block whose rows get the values of their folders.
type folderBlock struct {
	codec.Block
	*folderColumns
}

func (b folderBlock) Decode() (codec.Decoded, error) {
	decoded, err := b.Block.Decode()
	if err != nil {
		return decoded, err
	}
	read := decoded.Record
	decoded.Record = b.addTo(read)
	read.Release()
	return decoded, nil
}

// addTo returns the declared columns, given those that were read from the file's content.
func (f *folderColumns) addTo(read arrow.Record) arrow.Record {
	rows := int(read.NumRows())
	columns := make([]arrow.Array, len(f.values))
	for i, field := range f.declared.Schema.Fields() {
		if at := read.Schema().FieldIndices(field.Name); at != nil {
			columns[i] = read.Column(at[0])
		} else {
			columns[i] = schema.Nulls(field.Type, rows)
		}
		if f.values[i] != nil && f.declared.Used.Has(field.Name) {
			columns[i] = fillNulls(columns[i], f.values[i])
		}
	}
	return array.NewRecord(f.declared.Schema, columns, int64(rows))
}

// fillNulls puts the one row of value wherever the column is null.
func fillNulls(column, value arrow.Array) arrow.Array {
	if column.NullN() == column.Len() {
		return schema.Take(value, make([]int32, column.Len()))
	}
	filled := schema.NewBuilder(column.DataType(), column.Len())
	for row := range column.Len() {
		if column.IsNull(row) {
			filled.AppendFrom(value, 0)
		} else {
			filled.AppendFrom(column, row)
		}
	}
	return filled.Finish()
}
