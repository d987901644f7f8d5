package main

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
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
	for name, value := range row {
		row[name] = canonical(value)
	}
	hash := fnv.New64a()
	fmt.Fprint(hash, row) // which sorts the keys
	d.rows++
	d.sum += hash.Sum64()
}

func canonical(value any) any {
	switch v := value.(type) {
	case float64:
		// Sums of doubles differ in their last digits with the order of adding.
		if whole := math.Round(v); math.Abs(v-whole) < 1e-6 {
			return int64(whole)
		}
		return float32(v)
	case string:
		if v == "" || v[0] < '0' || v[0] > '9' {
			return v
		}
		if number, err := strconv.ParseFloat(v, 64); err == nil {
			return canonical(number)
		}
		for _, layout := range []string{time.RFC3339, time.DateTime} {
			if instant, err := time.Parse(layout, v); err == nil {
				return instant.UnixMicro()
			}
		}
	}
	return value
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
	for err == nil {
		var cells []string
		if cells, err = reader.Read(); err == nil {
			row := make(map[string]any, len(cells))
			for i, cell := range cells {
				row[header[i]] = cell
			}
			d.add(row)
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
		add := d.addJSON
		switch filepath.Ext(path) {
		case ".csv":
			add = d.addCSV
		case ".parquet":
			plain := filepath.Join(r.TempDir(), "rows.jsonl")
			r.convert(path, "", "", plain, "json")
			path = plain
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
