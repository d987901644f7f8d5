package main

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// digest sums up rows whatever their order, the order of their columns, and the spelling of
// numbers and times. It reads with the standard library, and so shares no fault with jobrun.
type digest struct {
	rows int
	sum  uint64
}

func (d digest) String() string { return fmt.Sprintf("%d rows with the digest %x", d.rows, d.sum) }

func (d *digest) add(row map[string]any) {
	var sum uint64
	for column, value := range row {
		sum += cell(column, value)
	}
	d.addRow(sum)
}

// addRow takes the sum of a row's cells, and stirs it so that cells cannot change rows unseen.
func (d *digest) addRow(cells uint64) {
	d.rows++
	d.sum += maphash.Comparable(seed, cells)
}

var seed = maphash.MakeSeed()

// cell is the hash of a value in its column. A null counts for nothing, since JSON may leave it out.
func cell(column string, value any) uint64 {
	switch v := value.(type) {
	case nil:
		return 0
	case float64:
		return numberCell(column, v)
	case string:
		return textCell(column, v)
	}
	return hashIn(column, fmt.Sprint(value)) // which sorts the keys of a map
}

func hashIn[T comparable](column string, value T) uint64 {
	return (maphash.String(seed, column) | 1) * maphash.Comparable(seed, value)
}

func numberCell(column string, v float64) uint64 {
	// Sums of doubles differ in their last digits with the order of adding.
	if whole := math.Round(v); math.Abs(v-whole) < 1e-6 {
		return hashIn(column, int64(whole))
	}
	return hashIn(column, float32(v))
}

// timeLayouts are those of jobrun, DuckDB and Polars.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02 15:04:05Z07", time.DateTime, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05",
}

func textCell(column, v string) uint64 {
	if v == "" {
		return 0
	}
	if v[0] < '0' || v[0] > '9' {
		return hashIn(column, v)
	}
	if len(v) >= len(time.DateTime) && v[4] == '-' {
		for _, layout := range timeLayouts {
			if layout[10] != v[10] {
				continue
			}
			if instant, err := time.Parse(layout, v); err == nil {
				return hashIn(column, instant.UnixMicro())
			}
		}
	}
	if number, err := strconv.ParseFloat(v, 64); err == nil {
		return numberCell(column, number)
	}
	return hashIn(column, v)
}

func (d *digest) addJSON(in io.Reader) error {
	for decoder := json.NewDecoder(in); ; {
		var row map[string]any
		if err := decoder.Decode(&row); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		d.add(row)
	}
}

func (d *digest) addCSV(in io.Reader) error {
	reader := csv.NewReader(in)
	header, err := reader.Read()
	reader.ReuseRecord = true
	for err == nil {
		var cells []string
		cells, err = reader.Read()
		if err == nil {
			var sum uint64
			for i, text := range cells {
				sum += textCell(header[i], text)
			}
			d.addRow(sum)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// digestOf reads the JSON, CSV or Parquet files that match a pattern.
func (r *rig) digestOf(pattern string) string {
	paths, err := filepath.Glob(pattern)
	r.must(err)
	var d digest
	for _, path := range paths {
		path = r.asText(path)
		add := d.addJSON
		if filepath.Ext(path) == ".csv" {
			add = d.addCSV
		}
		file, err := os.Open(path)
		r.must(err)
		r.must(errors.Join(add(file), file.Close()))
	}
	if d.rows == 0 {
		r.Fatalf("%s has no rows", pattern)
	}
	return d.String()
}

// asText has jobrun turn a Parquet file into CSV, and returns any other as it is.
func (r *rig) asText(path string) string {
	if filepath.Ext(path) != ".parquet" {
		return path
	}
	plain := filepath.Join(r.TempDir(), "rows.csv")
	r.convert(path, "", "", plain, "csv")
	return plain
}
