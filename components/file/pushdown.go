package file

import (
	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
)

// PushDown lets the format leave out rows that a filter would drop. Not in a watch, whose screening must see all of a file.
func (in *Input) PushDown(filter codec.Filter) {
	for _, item := range in.metadata.Schema.Fields()[in.Schema.NumFields():] {
		if filter.Uses().Has(item.Name) {
			return
		}
	}
	if !in.Watch {
		in.target.Filter = filter
	}
}

// folderFilter is a filter for the content of a file whose folders give the other columns.
type folderFilter struct {
	codec.Filter
	folders *folderColumns
}

func (f folderFilter) Keep(record arrow.Record) []int32 {
	return f.Filter.Keep(f.folders.addTo(record))
}

func (f folderFilter) MayKeep(least, most arrow.Record) bool {
	return f.Filter.MayKeep(f.folders.addTo(least), f.folders.addTo(most))
}
