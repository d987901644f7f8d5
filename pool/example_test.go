package pool_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/jobrun/jobrun/pool"
)

func Example() {
	// A strings.Builder stands in for a connection.
	p, err := pool.New(pool.Config{MaxTotal: 8, MaxIdle: 8, MaxWait: -1}, pool.Hooks[*strings.Builder]{
		Dial:  func(context.Context) (*strings.Builder, error) { return new(strings.Builder), nil },
		Alive: func(*strings.Builder) bool { return true },
		Close: func(conn *strings.Builder) { fmt.Println("closed after", conn) },
	})
	if err != nil {
		panic(err)
	}
	for _, word := range []string{"a", "b", "c"} {
		lease, err := p.Borrow(context.Background())
		if err != nil {
			panic(err)
		}
		lease.Value().WriteString(word)
		lease.Return() // after an error, call Destroy instead
	}
	p.Close()
	fmt.Println("opened", p.Stats().Opened)
	// Output:
	// closed after abc
	// opened 1
}
