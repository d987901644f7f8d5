// Command benchmarks times jobrun beside the other tools that it finds on PATH,
// checks that their outputs agree, and prints the ratios.
//
//	go run ./benchmarks [-only NAME,...] [-shape NAME] [-writer NAME] [-width] [-rows N] [-runs N] [-json FILE]
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

type options struct {
	only, without         []string
	width                 bool
	rows, runs            int
	shape, writer         string
	json                  string
	scratch, jobrun, eftl string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func parse(arguments []string) (o options, err error) {
	flags := flag.NewFlagSet("benchmarks", flag.ContinueOnError)
	list := func(into *[]string) func(string) error {
		return func(names string) error {
			*into = append(*into, strings.Split(names, ",")...)
			return nil
		}
	}
	flags.Func("only", "run these workloads or the sets visits, orders, nexmark and tpch, or with -width the cases that begin so (`NAME,...`)",
		list(&o.only))
	flags.Func("without", "leave out these peers, such as spark,bento (`NAME,...`)", list(&o.without))
	flags.BoolVar(&o.width, "width", false, "time jobrun alone on other shapes of data, every format and every transform")
	flags.StringVar(&o.shape, "shape", "repeated", "the `SHAPE` of the web log: repeated, unique or sparse")
	flags.StringVar(&o.writer, "writer", "duckdb", "the `TOOL` that writes the web log as Parquet: duckdb, pyarrow, spark or jobrun")
	flags.IntVar(&o.rows, "rows", 0, "rows of input, in place of each workload's own number")
	flags.IntVar(&o.runs, "runs", 3, "runs of each tool; the median counts")
	flags.StringVar(&o.json, "json", "", "write every figure to this `FILE`")
	flags.StringVar(&o.scratch, "scratch", filepath.Join(os.TempDir(), "jobrun-benchmarks"), "the `FOLDER` that keeps generated data")
	flags.StringVar(&o.jobrun, "jobrun", "", "time this `PROGRAM`, and do not build one")
	flags.StringVar(&o.eftl, "eftl", "", "the peer for eftl: a `PROGRAM` that is given a URL and a count, and receives that many\nmessages from the durable bench as the client bench")
	if err := flags.Parse(arguments); err != nil {
		return o, err
	}
	if flags.NArg() > 0 || o.runs < 1 || o.rows != 0 && o.rows < 100 {
		return o, errors.New("benchmarks takes only flags, at least 1 run and at least 100 rows")
	}
	if _, known := shapes[o.shape]; !known || parquetWriters[o.writer] == nil {
		return o, errors.New("-shape is repeated, unique or sparse, and -writer is duckdb, pyarrow, spark or jobrun")
	}
	return o, nil
}

func (o options) workloads() ([]workload, error) {
	if o.width {
		w, err := widthWorkload(o.only)
		return []workload{w}, err
	}
	all := slices.Concat(visitWorkloads(), tpchWorkloads(), fileWorkloads(), nexmarkWorkloads(), natsWorkloads(), serverWorkloads())
	var names []string
	for _, w := range all {
		names = append(names, w.name)
	}
	for _, name := range o.only {
		if !slices.ContainsFunc(all, func(w workload) bool { return w.answersTo(name) }) {
			return nil, fmt.Errorf("no workload is named %q; there are %s", name, strings.Join(names, ", "))
		}
	}
	unwanted := func(w workload) bool { return o.only != nil && !slices.ContainsFunc(o.only, w.answersTo) }
	return slices.DeleteFunc(all, unwanted), nil
}

func (w workload) answersTo(name string) bool { return name == w.name || name != "" && name == w.set }

// run goes on after a workload has failed, and reports all failures at the end.
func run(ctx context.Context, arguments []string, out io.Writer) error {
	o, err := parse(arguments)
	if err != nil {
		return err
	}
	workloads, err := o.workloads()
	if err != nil {
		return err
	}
	r := &rig{ctx: ctx, options: o, out: out, built: map[string]string{}}
	if err := r.locate(); err != nil {
		return err
	}
	defer os.RemoveAll(r.work)
	var results []result
	var failures []error
	for _, w := range workloads {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := r.attempt(w.name, func() { results = append(results, r.measure(w)) }); err != nil {
			fmt.Fprintf(out, "%s FAILED\n\n", w.name)
			failures = append(failures, err)
		}
	}
	printRatios(out, results)
	for _, set := range []string{"visits", "orders", "tpch"} {
		printSummary(out, slices.DeleteFunc(slices.Clone(results), func(res result) bool { return res.Set != set }))
	}
	if o.json != "" {
		text, err := json.MarshalIndent(results, "", "  ")
		failures = append(failures, err, os.WriteFile(o.json, append(text, '\n'), 0o666))
	}
	return errors.Join(failures...)
}
