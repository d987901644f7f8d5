package components_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components"
)

func TestSecretsAndURLsPrintMasked(t *testing.T) {
	for url, want := range map[components.URL]string{
		"nats://host:4222":                              "nats://host:4222",
		"nats://u:canary@host":                          "nats://***@host",
		"nats://canary@a,nats://u:canary@b":             "nats://***@a,nats://***@b",
		"wss://u:can/a@ry@host/channel":                 "wss://***@host/channel",
		"failover:(stomp://u:canary@a:1,stomp://b:2)":   "failover:(stomp://***@a:1,stomp://b:2)",
		"postgres://host/db?password=canary&sslmode=on": "postgres://host/db?password=***&sslmode=on",
	} {
		if got := fmt.Sprint(url); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	endpoint := components.Endpoint{URLs: []components.URL{"x://u:canary@h"}, Password: "canary"}
	asJSON, err := json.Marshal(endpoint)
	if shown := fmt.Sprintf("%v %+v %#v %s", endpoint, endpoint, endpoint, asJSON); err != nil || strings.Contains(shown, "canary") {
		t.Errorf("%s, %v", shown, err)
	}
}

func TestAnInboxKeepsOrderWithinItsLimitsAndEndsOnceEmpty(t *testing.T) {
	inbox := components.NewInbox[int](8, 1000)
	go func() {
		for n := range 500 {
			if err := inbox.Put(t.Context(), n, n); err != nil {
				t.Error(err)
			}
		}
		inbox.End(io.EOF)
	}()
	var all []int
	for {
		taken, err := inbox.Take(context.Background(), components.Limit{Rows: 5, Bytes: 300})
		if errors.Is(err, io.EOF) {
			break
		}
		if len(taken) == 0 || len(taken) > 5 || len(taken) > 1 && taken[0]+taken[1] > 300 {
			t.Fatalf("took %v, %v", taken, err)
		}
		all = append(all, taken...)
	}
	if len(all) != 500 || !slices.IsSorted(all) {
		t.Errorf("took %v", all)
	}
}
