package file

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// workbook is a file to which several outputs each write a sheet. Each stages a workbook
// of its own, and the last to finish combines them, so that one move publishes all sheets.
type workbook struct {
	outputs []*Output // in the order of the sheets

	mu sync.Mutex
	// staged has the finished file of each output so far.
	staged map[*Output]string
}

// joinWorkbook makes o a sheet of the workbook of an output that writes the same file, and reports whether there is one.
func (o *Output) joinWorkbook(p *components.Plan, all []*components.Plan) bool {
	if o.layout.traits.CombineSheets == nil {
		return false
	}
	book := &workbook{staged: map[*Output]string{}}
	for _, other := range all {
		sheet, ok := other.Component.(*Output)
		if ok && sheet.layout != nil && sheet.layout.format == o.layout.format &&
			sheet.Connection == o.Connection && sheet.pattern == o.pattern && sheet.Path.Text == o.Path.Text {
			book.outputs = append(book.outputs, sheet)
		}
	}
	if len(book.outputs) < 2 {
		return false
	}
	for _, sheet := range book.outputs {
		sheet.workbook = book
	}
	for _, other := range book.outputs {
		switch {
		case other == o:
		case o.Format.Sheet == "" || strings.EqualFold(o.Format.Sheet, other.Format.Sheet):
			p.Fault("path", "%s writes the same workbook; give each output a sheet of its own, as in sheet: Orders", other.name)
		case o.mode != staged || !o.always || o.IfExists != other.IfExists:
			p.Fault("path", "%s writes the same workbook, which outputs can share only in a run that ends, with the same "+
				"if_exists, and with neither {{part}} nor a row's values in the path", other.name)
		default:
			continue
		}
		break
	}
	return true
}

// owner is the name under which an output claims its files.
func (o *Output) owner() string {
	if o.workbook != nil {
		return o.workbook.outputs[0].name
	}
	return o.name
}

// finish takes an output's finished file. If it is the last, it becomes the whole workbook.
func (b *workbook) finish(o *Output, f *outFile) (whole bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.staged[o] = f.path()
	if len(b.staged) < len(b.outputs) {
		return false, nil
	}
	var names []string
	var sheets []*io.SectionReader
	for _, sheet := range b.outputs {
		file, err := os.Open(b.staged[sheet])
		if err != nil {
			return false, fmt.Errorf("the sheet of %s: %w", sheet.name, err)
		}
		defer file.Close()
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return false, err
		}
		names, sheets = append(names, sheet.Format.Sheet), append(sheets, io.NewSectionReader(file, 0, size))
	}
	combined, err := os.Create(f.path() + ".sheets")
	if err != nil {
		return false, f.explain(err)
	}
	err = errors.Join(o.layout.traits.CombineSheets(combined, names, sheets), combined.Close())
	if err == nil {
		err = os.Rename(combined.Name(), f.path())
	}
	return true, f.explain(err)
}

// withoutUnfit rejects the rows that a format which is written record by record cannot hold.
func (o *Output) withoutUnfit(batch components.Batch, out *components.Output) components.Batch {
	if o.layout.traits.Unfit == nil || batch.Len() == 0 {
		return batch
	}
	failed := o.layout.traits.Unfit(batch.Record)
	if len(failed) == 0 {
		return batch
	}
	out.Reject(batch, failed...)
	return batch.Take(schema.Without(batch.Len(), failed), nil)
}
