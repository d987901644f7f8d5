package main

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"time"
)

const (
	visitColumns = "{id: long, ts: timestamp, user_id: long, method: string, device: string, path: string, " +
		"referrer: string, agent: string, status: int, bytes: long, latency: double}"
	userColumns = "{user_id: long, name: string, country: string, score: double}"
)

// A shape is one kind of web log.
type shape struct {
	// paths is the number of distinct paths, and nulls the share of missing referrers, agents and latencies.
	paths int
	nulls float64
	// word is part of every path.
	word string
	// shuffled scatters the ids and times, so that a file's statistics rule nothing out.
	shuffled bool
}

var shapes = map[string]shape{
	"repeated": {paths: 5000, nulls: 0.05, word: "item"},
	"unique":   {paths: 1 << 40, nulls: 0.05, word: "item"},
	"sparse":   {paths: 50_000, nulls: 0.5, word: "größe-商品", shuffled: true},
}

// write makes the log as CSV, in which no value needs quotes.
func (s shape) write(w io.Writer, rows int) error {
	random := rand.New(rand.NewPCG(17, 0))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	sometimes := func(format string, values ...any) string {
		if random.Float64() < s.nulls {
			return ""
		}
		return fmt.Sprintf(format, values...)
	}
	sections := []string{"shop", "news", "help", "account", "search", "images", "api"}
	start := time.Date(2026, 1, 20, 0, 0, 0, 0, time.UTC)
	_, err := fmt.Fprintln(w, "id,ts,user_id,method,device,path,referrer,agent,status,bytes,latency")
	for i := 0; i < rows && err == nil; i++ {
		id := i
		if s.shuffled {
			id = i * 1_000_003 % rows
		}
		ts := start.Add(time.Duration(id*1300+random.IntN(1300)) * time.Millisecond)
		page := random.IntN(s.paths)
		_, err = fmt.Fprintf(w, "%d,%s,%d,%s,%s,/%s/%s-%d.html,%s,%s,%s,%d,%s\n",
			id, ts.Format("2006-01-02T15:04:05.000Z"), random.IntN(rows/3),
			pick("GET", "GET", "GET", "GET", "POST", "HEAD"), pick("desktop", "phone", "tablet", "television", "robot"),
			sections[page%len(sections)], s.word, page,
			sometimes("https://www.site%d.example/links", random.IntN(800)),
			sometimes("Mozilla/5.0 (%s) Engine/%d.0",
				pick("Windows NT 10.0; x64", "Linux; Android; Mobile", "Macintosh"), random.IntN(60)),
			pick("200", "200", "200", "200", "200", "200", "301", "304", "404", "500"), random.IntN(200_000),
			sometimes("%.3f", random.ExpFloat64()*80))
	}
	return err
}

// visits returns the web log in the format that the extension names.
func (r *rig) visits(extension string, rows int) string {
	name := r.shape + "-visits"
	plain := r.cachedFile(name+".csv", rows, func(w io.Writer) error { return shapes[r.shape].write(w, rows) })
	switch extension {
	case "csv.gz":
		return r.cachedFile(name+".csv.gz", rows, func(w io.Writer) error {
			packed := gzip.NewWriter(w)
			_, err := packed.Write(r.read(plain))
			return errors.Join(err, packed.Close())
		})
	case "jsonl":
		return r.cached(name+".jsonl", rows, func(path string) { r.convert(plain, visitColumns, "", path, "json") })
	case "parquet":
		return r.parquetOf(name, plain, visitColumns, rows)
	}
	return plain
}

// users has nine in ten of the users of the web log.
func (r *rig) users(rows int) string {
	plain := r.cachedFile("users.csv", rows, func(w io.Writer) error {
		random := rand.New(rand.NewPCG(18, 0))
		table := []byte("user_id,name,country,score\n")
		for _, id := range random.Perm(rows / 3)[:rows*3/10] {
			table = fmt.Appendf(table, "%d,User number %d,C%d,%.2f\n", id, id, random.IntN(40), random.Float64()*100)
		}
		_, err := w.Write(table)
		return err
	})
	return r.parquetOf("users", plain, userColumns, rows)
}

// parquetWriters write a Parquet file again with their own default settings.
var parquetWriters = map[string]func(r *rig, from, to string){
	ours: func(r *rig, from, to string) { r.convert(from, "", "", to, "parquet") },
	"duckdb": func(r *rig, from, to string) {
		r.require(contender{name: "duckdb", needs: "duckdb"})
		quoted := strings.NewReplacer("'", "''").Replace
		r.time(r.work, nil, "duckdb", "-bail", "-c", fmt.Sprintf("COPY (FROM '%s') TO '%s'", quoted(from), quoted(to)))
	},
	"pyarrow": func(r *rig, from, to string) {
		r.require(contender{name: "pyarrow", imports: "pyarrow"})
		r.time(r.work, nil, "python3", r.peerFile("pyarrow_writer.py"), from, to)
	},
	"spark": func(r *rig, from, to string) {
		r.require(contender{name: "spark", needs: "spark-submit"})
		r.time(r.work, []string{"SPARK_LOCAL_IP=127.0.0.1"}, r.sparkPython(), r.peerFile("spark_writer.py"), from, to)
	},
}

func (r *rig) parquetOf(name, csv, columns string, rows int) string {
	return r.cached(name+"-"+r.writer+".parquet", rows, func(path string) {
		first := filepath.Join(r.TempDir(), "first.parquet")
		r.convert(csv, columns, "", first, "parquet")
		parquetWriters[r.writer](r, first, path)
	})
}
