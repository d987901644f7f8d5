package file

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

var errNoSchema = errors.New("schema is required: list the columns and their types, as in schema: {id: long, name: string}")

// ownSchema returns the columns of all files and of their partition folders, if their format carries them.
func (in *Input) ownSchema() (*arrow.Schema, error) {
	first := string(in.Path[0])
	files, err := in.samples()
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		format, err := in.formatOf(first)
		switch g := in.parseGlob(first); {
		case !g.literal && in.tellsNoFormat(first):
			return nil, fmt.Errorf("%w, so the columns are unknown; declare a schema if there may be none", g.errNoMatch())
		case err != nil || !format.hasSchema():
			return nil, errNoSchema
		case first == standard:
			return nil, fmt.Errorf("%w (standard input is not read until the job runs)", errNoSchema)
		}
		return nil, fmt.Errorf("%s: %w, so its columns are unknown; declare a schema if it may be missing", shown(first), os.ErrNotExist)
	}
	schemas, faults := make([]*arrow.Schema, len(files)), make([]error, len(files))
	workers := runtime.GOMAXPROCS(0)
	if in.server != nil {
		workers = remotePrefetches
	}
	_ = eachIndex(len(files), workers, func(i int) error {
		schemas[i], faults[i] = (&reading{in: in, candidate: files[i]}).readSchema()
		return nil
	})
	if !slices.ContainsFunc(schemas, func(s *arrow.Schema) bool { return s != nil }) {
		if errors.Is(faults[0], errNoSchema) {
			return nil, errNoSchema
		}
		return nil, fmt.Errorf("%s: %w", files[0].Path, faults[0])
	}
	// A file whose columns cannot be read fails the run, or is set aside, in its turn.
	var fields []arrow.Field
	for _, columns := range schemas {
		switch {
		case columns == nil:
		case fields == nil:
			fields = columns.Fields()
		default:
			fields = unite(fields, columns.Fields())
		}
	}
	for _, file := range files {
		for _, folder := range partitionFolders(string(file.Relative)) {
			isMetadata := slices.ContainsFunc(in.Metadata, func(e components.Entry[string]) bool { return e.Key == folder.Key })
			if _, err := schema.Find(fields, folder.Key); err != nil && !isMetadata {
				fields = append(fields, schema.Column(folder.Key, schema.String))
			}
		}
	}
	return schema.Of(fields...), nil
}

// samples returns the files that are there, or else the first that an earlier run has moved away.
func (in *Input) samples() (files []candidate, fault error) {
	list := func(g glob) []candidate {
		found, err := g.list(in.store)
		fault = cmp.Or(fault, err)
		return slices.DeleteFunc(found, func(file candidate) bool { return !file.regular })
	}
	for _, g := range in.globs() {
		files = append(files, list(g)...)
	}
	if len(files) > 0 || in.MoveTo == "" {
		return files, fault
	}
	for _, g := range in.globs() {
		g.base = string(in.MoveTo)
		if moved := list(g); len(moved) > 0 {
			return moved[:1], fault
		}
	}
	return nil, fault
}

// unite returns the fields of both lists, matched by name.
func unite(first, second []arrow.Field) []arrow.Field {
	if slices.EqualFunc(first, second, arrow.Field.Equal) {
		return first
	}
	united := slices.Clone(first)
	matched := make([]bool, len(first))
	for _, field := range second {
		i, err := schema.Find(first, field.Name)
		if err != nil || matched[i] {
			field.Nullable = true
			united = append(united, field)
			continue
		}
		matched[i] = true
		united[i].Type = wider(first[i].Type, field.Type)
		united[i].Nullable = first[i].Nullable || field.Nullable
	}
	for i := range first {
		united[i].Nullable = united[i].Nullable || !matched[i]
	}
	return united
}

// wider returns a type that holds the values of both. Where there is none it returns
// the first, and reading then rejects the values that do not fit it exactly.
func wider(first, second arrow.DataType) arrow.DataType {
	switch pair := [2]arrow.Type{first.ID(), second.ID()}; pair {
	case [2]arrow.Type{arrow.INT32, arrow.INT64}, [2]arrow.Type{arrow.FLOAT32, arrow.FLOAT64},
		[2]arrow.Type{arrow.INT32, arrow.FLOAT64}:
		return second
	case [2]arrow.Type{arrow.TIMESTAMP, arrow.TIMESTAMP}:
		if schema.IsNTZ(first) || schema.IsNano(second) {
			return second
		}
	case [2]arrow.Type{arrow.STRUCT, arrow.STRUCT}:
		return arrow.StructOf(unite(first.(*arrow.StructType).Fields(), second.(*arrow.StructType).Fields())...)
	case [2]arrow.Type{arrow.LIST, arrow.LIST}:
		element, other := first.(*arrow.ListType).ElemField(), second.(*arrow.ListType).ElemField()
		element.Type, element.Nullable = wider(element.Type, other.Type), element.Nullable || other.Nullable
		return arrow.ListOfField(element)
	case [2]arrow.Type{arrow.DECIMAL128, arrow.DECIMAL128}:
		const mostDigits = 38
		a, b := first.(*arrow.Decimal128Type), second.(*arrow.Decimal128Type)
		scale := max(a.Scale, b.Scale)
		if digits := max(a.Precision-a.Scale, b.Precision-b.Scale) + scale; digits <= mostDigits {
			return schema.Decimal(int(digits), int(scale))
		}
	}
	return first
}

// checkColumns refuses a file that has come with a further column since the job took its schema from the others.
func (in *Input) checkColumns(file *reading) error {
	if !in.schemaFromFiles || !file.format.hasSchema() && file.format != zipFormat {
		return nil
	}
	columns, err := file.readSchema()
	if err != nil {
		return file.explain(err)
	}
	known := in.Schema.Fields()
	if all := unite(known, columns.Fields()); len(all) > len(known) {
		return fmt.Errorf("%s: it has the column %q, which no file had when the job started; "+
			"declare a schema, or start the job again with this file", file.name, all[len(known)].Name)
	}
	return nil
}
