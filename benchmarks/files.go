package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"path/filepath"
	"strconv"
	"strings"
)

const fileRows = 2_000_000

func fileWorkloads() []workload {
	return []workload{
		{
			name: "json-file", rows: fileRows, set: "orders",
			prepare: func(r *rig, rows int) []contender {
				f := fileTask{rig: r, name: "json-file", in: r.ordersJSON(rows), out: "out.jsonl", rows: rows}
				return []contender{f.jobrun(), f.duckdb(), f.bento(), f.spark("spark warm", 2), f.spark("spark cold", 0), f.jobrunOnSpark()}
			},
			comparisons: []comparison{
				beside("duckdb", cpu), beside("duckdb", wall), beside("bento", cpu), beside("spark warm", cpu), beside("spark cold", cpu),
				{of: "spark warm", to: oursOnSpark, cost: cpu},
			},
		},
		{
			name: "csv-group", rows: fileRows, set: "orders",
			prepare: func(r *rig, rows int) []contender {
				f := fileTask{rig: r, name: "csv-group", in: r.ordersCSV(rows), out: "out.csv", rows: rows}
				return []contender{f.jobrun(), f.duckdb(), f.spark("spark warm", 2), f.spark("spark cold", 0), f.jobrunOnSpark()}
			},
			comparisons: []comparison{
				beside("duckdb", cpu), beside("duckdb", wall), beside("spark warm", cpu), beside("spark cold", cpu),
				{of: "spark warm", to: oursOnSpark, cost: cpu},
			},
		},
		{
			name: "csv-parquet", rows: fileRows, set: "orders",
			prepare: func(r *rig, rows int) []contender {
				f := fileTask{rig: r, name: "csv-parquet", in: r.ordersCSV(rows), out: "out.parquet", rows: rows}
				return []contender{f.jobrun(), f.duckdb(), f.spark("spark warm", 2), f.spark("spark cold", 0)}
			},
			comparisons: []comparison{beside("duckdb", cpu), beside("duckdb", wall), beside("spark warm", cpu), beside("spark cold", cpu)},
		},
		{
			name: "window", rows: fileRows, set: "orders",
			prepare: func(r *rig, rows int) []contender {
				f := fileTask{rig: r, name: "window", in: r.ordersJSON(rows), out: "out.jsonl", rows: rows}
				return []contender{f.jobrun(), f.duckdb()}
			},
			comparisons: []comparison{beside("duckdb", cpu), beside("duckdb", wall)},
		},
		{
			name: "lookup", rows: fileRows, set: "orders",
			prepare: func(r *rig, rows int) []contender {
				f := fileTask{rig: r, name: "lookup", in: r.ordersAndCustomers(rows), out: "out.csv", rows: rows}
				return []contender{f.jobrun(), f.duckdb()}
			},
			comparisons: []comparison{beside("duckdb", cpu), beside("duckdb", wall)},
		},
		{
			name: "sort", rows: fileRows, set: "orders",
			prepare: func(r *rig, rows int) []contender {
				f := fileTask{rig: r, name: "sort", in: r.ordersCSV(rows), out: "out.csv", rows: rows}
				return []contender{inOrder(f, f.jobrun()), inOrder(f, f.duckdb())}
			},
			comparisons: []comparison{beside("duckdb", cpu), beside("duckdb", wall)},
		},
		{
			name: "cold-start", rows: 1000,
			prepare: func(r *rig, rows int) []contender {
				rows = min(rows, 1000)
				f := fileTask{rig: r, name: "json-file", in: r.ordersJSON(rows), out: "out.jsonl", rows: rows}
				return []contender{f.jobrun(), f.duckdb(), f.bento(), f.spark("spark cold", 0)}
			},
			comparisons: []comparison{beside("bento", wall), beside("duckdb", wall), beside("spark cold", wall)},
		},
	}
}

// fileTask turns the file in into the file out. Each tool's settings are in the folder workloads, under the task's name.
type fileTask struct {
	*rig
	name, in, out string
	rows          int
	// params are NAME=VALUE, for jobrun as parameters and for the peers in the environment.
	params []string
}

func (f fileTask) contender(name, needs, output string, run func(dir string) sample) contender {
	return contender{
		name: name, needs: needs,
		run: func(dir string) sample {
			s := run(dir)
			s.Rows = f.rows
			return s
		},
		output: func(dir string) string { return f.digestOf(filepath.Join(dir, output)) },
	}
}

// inOrder makes the order of the ids, which start each line, part of a contender's output.
func inOrder(f fileTask, c contender) contender {
	rows := c.output
	c.output = func(dir string) string {
		order := fnv.New64a()
		for line := range bytes.Lines(f.read(f.asText(filepath.Join(dir, f.out)))) {
			id, _, _ := bytes.Cut(line, []byte(","))
			order.Write(id)
		}
		return fmt.Sprintf("%s in the order %x", rows(dir), order.Sum64())
	}
	return c
}

func (f fileTask) settings() []string {
	return append([]string{"in=" + f.in, "out=" + f.out}, f.params...)
}

func (f fileTask) environment() []string {
	variables := []string{"TZ=UTC"}
	for _, setting := range f.settings() {
		name, value, _ := strings.Cut(setting, "=")
		variables = append(variables, strings.ToUpper(name)+"="+value)
	}
	return variables
}

func (f fileTask) command(dir string, command ...string) sample {
	s, _ := f.time(dir, f.environment(), command...)
	return s
}

func (f fileTask) jobrun() contender {
	return f.contender(ours, "", f.out, func(dir string) sample {
		s, _ := f.job(dir, f.workloadFile(f.name+".yaml"), f.rows, f.settings()...)
		return s
	})
}

func (f fileTask) duckdb() contender {
	return f.contender("duckdb", "duckdb", f.out, func(dir string) sample {
		return f.command(dir, "duckdb", "-bail", "-f", f.workloadFile(f.name+".duckdb.sql"))
	})
}

func (f fileTask) bento() contender {
	return f.contender("bento", "bento", f.out, func(dir string) sample {
		return f.command(dir, f.bentoCommand(f.name)...)
	})
}

// bentoCommand lets Bento's heap grow, which saves it about a quarter of its CPU time.
func (r *rig) bentoCommand(settings string) []string {
	return []string{"env", "GOGC=400", "bento", "-c", r.workloadFile(settings + ".bento.yaml")}
}

// spark times itself, since its JVM is not a child that is waited for. So its memory is not known.
// A cold run includes the start of Spark, and a warm one follows others in the same session.
func (f fileTask) spark(name string, warmRuns int) contender {
	return f.contender(name, "spark-submit", "out/part-*", func(dir string) sample {
		_, printed := f.time(dir, nil, f.sparkPython(), f.peerFile("spark_peer.py"), f.name, f.in, "out", "--warm", strconv.Itoa(warmRuns))
		var runs struct {
			Cold sample
			Warm []sample
		}
		f.must(json.Unmarshal(printed, &runs))
		return append([]sample{runs.Cold}, runs.Warm...)[warmRuns]
	})
}
