package parquet

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"sync"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/bitutil"

	"github.com/jobrun/jobrun/schema"
)

// A page ends with the run that brings it to either limit.
const (
	pageEntries = 16 << 10
	pageBytes   = 256 << 10
)

// encoder makes the pages of one row group, by the format's Encodings.md.
type encoder struct {
	pages    []byte
	compress compressor

	dictionary      dictionary
	content, stored []byte
	levels          []int16
}

// compressor compresses a page, whose content ends with so many 64-bit integers.
type compressor func(scratch, content []byte, longs int) []byte

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// chunk is what the footer says of one column of a row group. Offsets count from the start of the group.
type chunk struct {
	start, dataStart, end int64
	entries, size         int64
	encoding              parquet.Encoding
	dataPages             int32
	statistics            metadata.EncodedStatistics
}

func (e *encoder) encodeChunk(column *pqschema.Column, runs []leafRun) chunk {
	c := chunk{start: int64(len(e.pages)), encoding: parquet.Encodings.Plain}
	values, present := make([]arrow.Array, len(runs)), 0
	for i, run := range runs {
		values[i] = narrowed(run.dense(), column.PhysicalType())
		c.entries, present = c.entries+int64(run.entries()), present+values[i].Len()
	}
	entries, indices := e.dictionary.encode(values, present)
	bounded := values
	if entries != nil {
		c.encoding, bounded = parquet.Encodings.RLEDict, []arrow.Array{entries}
		e.content = appendPlain(e.content[:0], bounded)
		e.endPage(&c, dictionaryPage, 0, int32(entries.Len()), int32(parquet.Encodings.Plain))
	}
	c.statistics.SetNullCount(c.entries - int64(present))
	if least, most := bounds(bounded); most != nil {
		c.statistics.SetMin(bytes.Clone(least)).SetMax(bytes.Clone(most))
	}
	c.dataStart = int64(len(e.pages))
	for len(runs) > 0 {
		var n, count, held int
		for size := int64(0); n < len(runs) && count < pageEntries && size < pageBytes; n++ {
			count, held = count+runs[n].entries(), held+values[n].Len()
			if entries == nil {
				size += sizeOf(values[n], 0, values[n].Len())
			}
		}
		e.content = e.content[:0]
		if runs[0].def == nil {
			e.appendValidity(runs[:n], count, held)
		} else {
			e.appendLevels(runs[:n], column.MaxRepetitionLevel(), func(r leafRun) []int16 { return r.rep })
			e.appendLevels(runs[:n], column.MaxDefinitionLevel(), func(r leafRun) []int16 { return r.def })
		}
		if entries == nil {
			e.content = appendPlain(e.content, values[:n])
		} else {
			width := max(1, bits.Len(uint(entries.Len()-1)))
			e.content, indices = appendHybrid(append(e.content, byte(width)), indices[:held], width), indices[held:]
		}
		longs := 0
		if entries == nil && column.PhysicalType() == parquet.Types.Int64 {
			longs = held
		}
		rle := int32(parquet.Encodings.RLE)
		e.endPage(&c, dataPage, longs, int32(count), int32(c.encoding), rle, rle)
		runs, values, c.dataPages = runs[n:], values[n:], c.dataPages+1
	}
	c.end = int64(len(e.pages))
	return c
}

// appendValidity writes the definition levels of a column that is not nested as one run, for which its bitmaps are copied.
func (e *encoder) appendValidity(runs []leafRun, rows, present int) {
	start := len(e.content)
	e.content = append(e.content, 0, 0, 0, 0)
	if present == rows || present == 0 {
		e.content = append(binary.AppendUvarint(e.content, uint64(rows)<<1), byte(min(present, 1)))
	} else {
		bitmap, at := schema.AllValid(rows), 0
		for _, run := range runs {
			if run.column.NullN() > 0 {
				own, offset := schema.Validity(run.column)
				bitutil.CopyBitmap(own, offset, run.column.Len(), bitmap, at)
			}
			at += run.column.Len()
		}
		e.content = append(binary.AppendUvarint(e.content, uint64(len(bitmap))<<1|1), bitmap...)
	}
	binary.LittleEndian.PutUint32(e.content[start:], uint32(len(e.content)-start-4))
}

func (e *encoder) appendLevels(runs []leafRun, highest int16, of func(leafRun) []int16) {
	if highest == 0 {
		return
	}
	e.levels = e.levels[:0]
	for _, run := range runs {
		e.levels = append(e.levels, of(run)...)
	}
	start := len(e.content)
	e.content = appendHybrid(append(e.content, 0, 0, 0, 0), e.levels, bits.Len(uint(highest)))
	binary.LittleEndian.PutUint32(e.content[start:], uint32(len(e.content)-start-4))
}

func (e *encoder) endPage(c *chunk, kind int32, longs int, details ...int32) {
	before := len(e.pages)
	e.stored = e.compress(e.stored[:0], e.content, longs)
	e.pages = appendPage(e.pages, kind, len(e.content), e.stored, details...)
	c.size += int64(len(e.pages) - before - len(e.stored) + len(e.content))
}

// describe enters the chunk in the footer, given where its row group starts in the file.
func (c chunk) describe(footer *metadata.ColumnChunkMetaDataBuilder, offset int64) error {
	info := metadata.ChunkMetaInfo{
		NumValues: c.entries, IndexPageOffset: -1, DataPageOffset: offset + c.dataStart,
		CompressedSize: c.end - c.start, UncompressedSize: c.size,
	}
	pages := metadata.EncodingStats{DataEncodingStats: map[parquet.Encoding]int32{c.encoding: c.dataPages}}
	hasDictionary := c.dataStart > c.start
	if hasDictionary {
		info.DictPageOffset, pages.DictEncodingStats = offset+c.start, map[parquet.Encoding]int32{parquet.Encodings.Plain: 1}
	}
	footer.SetStats(c.statistics)
	return footer.Finish(info, hasDictionary, false, pages)
}
