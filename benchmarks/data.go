package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/jobrun/jobrun/internal/orders"
)

// cached returns the path of a file or folder of data, which create makes unless an earlier run has.
func (r *rig) cached(name string, rows int, create func(path string)) string {
	name = fmt.Sprintf("%d-%s", rows, name)
	path := filepath.Join(r.scratch, name)
	if _, err := os.Stat(path); err != nil {
		unfinished := filepath.Join(r.TempDir(), name)
		create(unfinished)
		r.must(os.Rename(unfinished, path))
	}
	return path
}

func (r *rig) cachedFile(name string, rows int, write func(w io.Writer) error) string {
	return r.cached(name, rows, func(path string) {
		file, err := os.Create(path)
		r.must(err)
		w := bufio.NewWriter(file)
		// Unless it is synced now, the system writes it out during a measurement.
		r.must(errors.Join(write(w), w.Flush(), file.Sync(), file.Close()))
	})
}

func (r *rig) ordersJSON(rows int) string {
	return r.cachedFile("orders.jsonl", rows, func(w io.Writer) error { return orders.New(1).WriteJSONLines(w, rows) })
}

func (r *rig) ordersCSV(rows int) string {
	return r.cachedFile("orders.csv", rows, func(w io.Writer) error { return orders.New(1).WriteCSV(w, rows) })
}

// ordersAndCustomers is a folder with orders.csv and customers.csv, which has a row for each of the orders' accounts.
func (r *rig) ordersAndCustomers(rows int) string {
	return r.cached("customers", rows, func(dir string) {
		table := []byte("account,name,country\n")
		for i := range 50_000 {
			table = fmt.Appendf(table, "ACC-%d,Customer number %d,C%d\n", 100_000+i, i, i%40)
		}
		r.must(os.Mkdir(dir, 0o700))
		r.must(errors.Join(os.Link(r.ordersCSV(rows), filepath.Join(dir, "orders.csv")), os.WriteFile(filepath.Join(dir, "customers.csv"), table, 0o600)))
	})
}

// editedOrders is the JSON orders with each one changed.
func (r *rig) editedOrders(name string, rows int, edit func(i int, order []byte) []byte) string {
	return r.cachedFile(name+".jsonl", rows, func(w io.Writer) error {
		for i, order := range orders.New(1).JSON(rows) {
			if _, err := fmt.Fprintf(w, "%s\n", edit(i, order)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *rig) shuffledOrders(rows int) string {
	random := rand.New(rand.NewPCG(1, 0))
	return r.editedOrders("shuffled", rows, func(_ int, order []byte) []byte {
		var fields map[string]json.RawMessage
		r.must(json.Unmarshal(order, &fields))
		var members [][]byte
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			members = append(members, fmt.Appendf(nil, "%q:%s", key, fields[key]))
		}
		random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(",")))
	})
}

// spoiledOrders has text for the qty of every tenth order.
func (r *rig) spoiledOrders(rows int) string {
	return r.editedOrders("spoiled", rows, func(i int, order []byte) []byte {
		if i%10 != 9 {
			return order
		}
		return bytes.Replace(order, []byte(`"qty":`), []byte(`"qty":"many","was":`), 1)
	})
}

// ordersForJMS has no emoji, which ActiveMQ garbles for the plain STOMP client that fills and checks the queue.
func (r *rig) ordersForJMS(rows int) string {
	return r.editedOrders("jms", rows, func(_ int, order []byte) []byte {
		return bytes.Map(func(c rune) rune { return min(c, '\uffee') }, order)
	})
}

// scatteredOrders is a folder of small files: 10,000 for the usual number of rows.
func (r *rig) scatteredOrders(rows int) string {
	return r.cached("scattered", rows, func(dir string) {
		r.must(os.Mkdir(dir, 0o700))
		for i, part := range slices.Collect(slices.Chunk(orders.New(1).JSON(rows), widthRows/10_000)) {
			r.must(os.WriteFile(filepath.Join(dir, fmt.Sprintf("%07d.jsonl", i)), bytes.Join(part, []byte("\n")), 0o600))
		}
	})
}

// convert has jobrun write a file in another format. Columns and the settings of a map may be empty.
func (r *rig) convert(from, columns, mapping, to, format string) {
	text := fmt.Sprintf("components:\n  orders: {type: file_input, path: %q", from)
	if columns != "" {
		text += ", schema: " + columns
	}
	last := "orders"
	if mapping != "" {
		text, last = text+"}\n  changed: {type: map, from: orders, "+mapping, "changed"
	}
	text += fmt.Sprintf("}\n  out: {type: file_output, from: %s, path: %q, format: %s}\n", last, to, format)
	dir := r.TempDir()
	r.time(dir, nil, r.program("./cmd/jobrun"), r.writeJob(dir, text), "--state", dir)
}

func (r *rig) writeJob(dir, text string) string {
	path := filepath.Join(dir, "job.yaml")
	r.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// sizeOf returns the bytes of a file, or of all in a folder.
func (r *rig) sizeOf(path string) (size int64) {
	r.must(filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return err
	}))
	return size
}
