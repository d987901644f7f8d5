package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-stomp/stomp/v3"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/internal/wire/rv"
)

func serverWorkloads() []workload {
	return []workload{
		{name: "jms", rows: 100_000, warmUp: true, prepare: jmsSenders, comparisons: []comparison{
			beside("java, a send per row", wall), beside("java batched", wall), beside("java batched", cpu),
			{of: "java batched on 8", to: "jobrun in any order", cost: wall},
		}},
		{name: "jms-read", rows: 100_000, warmUp: true, prepare: jmsReaders, comparisons: []comparison{
			beside("java, an ack per row", wall), beside("java batched", wall), beside("java batched", cpu),
		}},
		{name: "eftl", rows: 1_000_000, prepare: eftlReceivers, comparisons: []comparison{beside("vendor", cpu), beside("vendor", wall)}},
		{name: "rendezvous", rows: 2_000_000, prepare: rendezvousReceivers},
		{name: "postgres", rows: 1_000_000, prepare: postgresLoaders, comparisons: []comparison{beside("psql", wall)}},
		mysqlWorkload,
		kafkaWorkload,
	}
}

// java takes the peer's own figures, which leave out the start of the JVM.
func (r *rig) java(dir string, rows int, arguments ...string) sample {
	s, printed := r.time(dir, nil, append([]string{
		"java", "-cp", "/usr/share/java/slf4j-nop.jar:/usr/share/activemq/lib/*", filepath.Join(r.root, "benchmarks", "peers", "JmsPeer.java"),
	}, arguments...)...)
	r.must(json.Unmarshal(printed, &s))
	s.Rows = rows
	return s
}

func jmsSenders(r *rig, rows int) []contender {
	mq := testserver.StartActiveMQ(r, testserver.ActiveMQOptions{FullSpeed: true})
	// Every run empties the queue, which must hold the rows of the file.
	sender := func(name string, rows int, ordered bool, send func(dir, in string) sample) contender {
		in := r.ordersForJMS(rows)
		return contender{name: name, run: func(dir string) sample {
			s := send(dir, in)
			var got digest
			mq.Client().Each(r, "orders", func(m *stomp.Message) {
				var row map[string]any
				r.must(json.Unmarshal(m.Body, &row))
				if ordered && row["id"] != float64(got.rows+1) {
					r.Fatalf("%s sent order %v in place %d", name, row["id"], got.rows+1)
				}
				got.add(row)
			})
			if want := r.digestOf(in); got.String() != want {
				r.Fatalf("%s sent %s, not %s", name, got, want)
			}
			return s
		}}
	}
	jobrun := func(name, url, order string) contender {
		return sender(name, rows, order == "preserve", func(dir, in string) sample {
			s, _ := r.job(dir, r.workloadFile("jms.yaml"), rows, "in="+in, "url="+url, "order="+order)
			return s
		})
	}
	java := func(name string, rows int, connections, batch string) contender {
		return sender(name, rows, connections == "1", func(dir, in string) sample {
			return r.java(dir, rows, "send", mq.OpenWireURL, "orders", in, connections, batch)
		})
	}
	return []contender{
		jobrun(ours, mq.OpenWireURL, "preserve"), java("java batched", rows, "1", "1000"),
		jobrun("jobrun in any order", mq.OpenWireURL, "any"), java("java batched on 8", rows, "8", "1000"),
		jobrun("jobrun over STOMP", mq.URL, "preserve"), java("java, a send per row", rows/4, "8", "1"),
	}
}

func jmsReaders(r *rig, rows int) []contender {
	mq := testserver.StartActiveMQ(r, testserver.ActiveMQOptions{FullSpeed: true})
	bodies := strings.Split(strings.TrimSpace(string(r.read(r.ordersForJMS(rows)))), "\n")
	reader := func(name string, rows int, read func(dir string, rows int) sample) contender {
		return contender{name: name, run: func(dir string) sample {
			for part := range slices.Chunk(bodies[:rows], 5000) {
				mq.Client().Send(r, "/queue/orders", part...)
			}
			s := read(dir, rows)
			if left := mq.Client().Drain(r, "orders"); len(left) > 0 {
				r.Fatalf("%s left %d messages unacknowledged", name, len(left))
			}
			return s
		}}
	}
	java := func(batch string) func(string, int) sample {
		return func(dir string, rows int) sample {
			return r.java(dir, rows, "read", mq.OpenWireURL, "orders", strconv.Itoa(rows), batch)
		}
	}
	jobrun := func(url string) func(string, int) sample {
		return func(dir string, rows int) sample { return r.receive(dir, "jms-read.yaml", url, rows) }
	}
	return []contender{
		reader(ours, rows, jobrun(mq.OpenWireURL)), reader("jobrun over STOMP", rows, jobrun(mq.URL)),
		// A transaction as large as the client's prefetch of 1,000 can stall for many seconds.
		reader("java batched", rows, java("200")),
		reader("java, an ack per row", rows, java("1")),
	}
}

// distinctOrders is how many orders a stand-in server sends over and over.
const distinctOrders = 100_000

// receive runs a job that filters the first orders from a server and discards them, and checks how many it kept.
func (r *rig) receive(dir, job, url string, rows int) sample {
	s, report := r.job(dir, r.workloadFile(job), rows, "url="+url, "rows="+strconv.Itoa(rows))
	var want int64
	for i, text := range orders.New(1).JSON(min(rows, distinctOrders)) {
		var order struct {
			Qty   int
			Venue string
		}
		r.must(json.Unmarshal(text, &order))
		if order.Qty >= 100 && order.Venue != "DARK" {
			want += int64((rows - i + distinctOrders - 1) / distinctOrders)
		}
	}
	if got := report.Components["out"].RowsOut; got != want {
		r.Fatalf("%s kept %d rows, not %d", job, got, want)
	}
	return s
}

func eftlReceivers(r *rig, rows int) []contender {
	bodies := orders.New(1).EFTL(min(rows, distinctOrders))
	serve := func() string {
		server, err := eftl.StartStandIn(eftl.StandInOptions{})
		r.must(err)
		r.must(server.CreateDurable("bench", eftl.Subscription{Durable: "bench"}))
		r.publish(server, func(ctx context.Context) {
			for left := rows; left > 0 && server.Publish(ctx, bodies[:min(left, len(bodies))]...) == nil; {
				left -= len(bodies)
			}
		})
		return server.URL()
	}
	return []contender{
		{name: ours, run: func(dir string) sample { return r.receive(dir, "eftl.yaml", serve(), rows) }},
		{name: "vendor", needs: cmp.Or(r.eftl, "the flag -eftl"), run: func(dir string) sample {
			s, _ := r.time(dir, nil, r.eftl, serve(), strconv.Itoa(rows))
			s.Rows = rows
			return s
		}},
	}
}

// rendezvousReceivers has no peer, since the vendor's library needs a licence.
func rendezvousReceivers(r *rig, rows int) []contender {
	record := orders.New(1).Record(min(rows, distinctOrders))
	encoder, err := rv.NewEncoder(record.Schema(), rv.EncoderOptions{})
	r.must(err)
	var frames codec.Messages
	if failed := encoder.Encode(record, func(int) ([]byte, error) { return []byte("orders"), nil }, nil, &frames); len(failed) > 0 {
		r.Fatal(failed[0].Err)
	}
	messages := make([][]byte, len(frames.Ends))
	for i := range messages {
		messages[i] = rv.DeliveryOfFrame(frames.At(i)).Message
	}
	return []contender{{name: ours, run: func(dir string) sample {
		daemon, err := rv.StartStandIn(rv.StandInOptions{})
		r.must(err)
		r.publish(daemon, func(ctx context.Context) {
			for daemon.Listeners("orders") == 0 && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			for left := rows; left > 0 && ctx.Err() == nil; left -= len(messages) {
				daemon.Publish("orders", messages[:min(left, len(messages))]...)
			}
		})
		return r.receive(dir, "rendezvous.yaml", daemon.Addr(), rows)
	}}}
}

// publish calls send beside the present run, and closes the server after it.
func (r *rig) publish(server io.Closer, send func(ctx context.Context)) {
	ctx, cancel := context.WithCancel(r.ctx)
	var publisher sync.WaitGroup
	publisher.Go(func() { send(ctx) })
	r.Cleanup(func() {
		cancel()
		_ = server.Close() // the run has been checked by then
		publisher.Wait()
	})
}

func postgresLoaders(r *rig, rows int) []contender {
	in, db := r.ordersCSV(rows), testserver.StartPostgres(r, nil)
	url := db.URL + "?sslmode=disable"
	newTable := func() {
		db.Query(r, `DROP TABLE IF EXISTS orders; CREATE TABLE orders (id bigint, ts timestamptz, symbol text, side text,
			qty integer, price double precision, venue text, account text, note text); CHECKPOINT`)
	}
	table := func(string) string {
		return fmt.Sprint(db.Query(r, "SELECT count(*), sum(hashtext(orders::text)) FROM orders"))
	}
	return []contender{
		{name: ours, output: table, run: func(dir string) sample {
			newTable()
			s, _ := r.job(dir, r.workloadFile("postgres.yaml"), rows, "in="+in, "url="+url)
			return s
		}},
		{name: "psql", needs: "psql", output: table, run: func(string) sample {
			newTable()
			s, _ := r.time(filepath.Dir(in), nil, "psql", "-X", "-c", `\copy orders FROM '`+filepath.Base(in)+`' CSV HEADER`, url)
			s.Rows = rows
			return s
		}},
	}
}
