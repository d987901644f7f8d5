package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/jobrun/jobrun/internal/tpch"
)

// linesInOrder is the mean. The rows of these workloads are those of lineitem.
const linesInOrder = 4

func tpchWorkloads() (all []workload) {
	for number := 1; number <= tpch.Queries; number++ {
		prepare := func(r *rig, rows int) []contender {
			tables := r.tpchTables(rows)
			f := fileTask{rig: r, out: "out.csv", rows: rows}
			contenders := []contender{
				f.contender(ours, "", f.out, func(dir string) sample {
					return r.runText(tpch.Job(number), map[string]string{"dir": tables, "out": filepath.Join(dir, f.out)})
				}),
				f.contender("duckdb", "duckdb", f.out, func(dir string) sample {
					return f.command(dir, "duckdb", "-bail", "-c", tpch.Script(number, tables, f.out))
				}),
			}
			for i := range contenders {
				contenders[i].output = r.answerIn
			}
			return contenders
		}
		all = append(all, workload{name: fmt.Sprint("tpch-", number), set: "tpch", rows: tpch.OrdersAtScale1 * linesInOrder,
			prepare: prepare})
	}
	return all
}

// runText runs a job with fresh state.
func (r *rig) runText(job string, params map[string]string) sample {
	dir := r.TempDir()
	command := []string{r.program("./cmd/jobrun"), r.writeJob(dir, job), "--state", filepath.Join(dir, "state")}
	for name, value := range params {
		command = append(command, "--set", name+"="+value)
	}
	s, _ := r.time(dir, nil, command...)
	return s
}

// tpchTables returns the folder of the Parquet files.
func (r *rig) tpchTables(rows int) string {
	return r.cached("tpch-"+r.writer, rows, func(path string) {
		params := tpch.Sizes(rows / linesInOrder)
		params["dir"] = r.TempDir()
		r.runText(tpch.DataJob, params)
		files, err := os.ReadDir(params["dir"])
		r.must(errors.Join(err, os.Mkdir(path, 0o700)))
		for _, file := range files {
			parquetWriters[r.writer](r, filepath.Join(params["dir"], file.Name()), filepath.Join(path, file.Name()))
		}
	})
}

// answerIn sums up the result of a query, which on small tables may be empty or a lone null.
func (r *rig) answerIn(dir string) string {
	path := filepath.Join(dir, "out.csv")
	if _, rows, _ := bytes.Cut(r.read(path), []byte("\n")); len(bytes.Trim(rows, "\"\n")) == 0 {
		return "no values"
	}
	return r.digestOf(path)
}
