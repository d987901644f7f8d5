package spill

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

func TestStepsShareOneBudget(t *testing.T) {
	budget := NewBudget(1000)
	first, second := budget.Share(), budget.Share()
	if first.Hold(751) || !first.Hold(750) {
		t.Errorf("the first step has room for %d, want all but the other's quarter", first.Room())
	}
	if second.Hold(251) || !second.Hold(250) {
		t.Errorf("the second step has room for %d, want what is left", second.Room())
	}
	if !second.Pin(1000) || first.Hold(251) {
		t.Error("a step that can spill must make way for one that cannot")
	}
	if first.Pin(1) {
		t.Error("two steps that cannot spill passed the budget together")
	}
}

func TestTheDefaultBudgetFitsTheContainer(t *testing.T) {
	for container, want := range map[uint64]int64{64: 16, 256: 64, 512: 192, 2176: 1024, 1 << 43: 1024} {
		if got := defaultWithin(container<<20) >> 20; got != want {
			t.Errorf("a container of %d MiB gives %d MiB, want %d", container, got, want)
		}
	}
}

func TestPartitionsKeepEachKeyTogetherAndInOrder(t *testing.T) {
	dir := t.TempDir()
	coarse := NewPartitions(func() (string, error) { return dir, nil })
	defer coarse.Close()
	const keys, rounds = 2000, 3
	for round := range rounds {
		for key := range keys {
			coarse.Add(fmt.Append(nil, key), []byte{byte(round)}, bytes.Repeat([]byte{7}, key*key%(2*seriesBlock)/100))
		}
	}
	must.Succeed(t, coarse.Seal())
	seen := map[string]int{}
	for part := range coarse.Parts {
		finer, err := coarse.Split(part)
		must.Succeed(t, err)
		for i := range finer.Parts {
			if finer.Parts[i].Entries == coarse.Parts[part].Entries {
				t.Errorf("splitting left the %d entries of part %d together", finer.Parts[i].Entries, part)
			}
			must.Succeed(t, finer.Parts[i].Each(func(key, row []byte) {
				if int(row[0]) != seen[string(key)] || finer.Of(key) != i {
					t.Errorf("key %s has row %d in part %d, after %d others", key, row[0], i, seen[string(key)])
				}
				seen[string(key)]++
			}))
		}
		must.Succeed(t, finer.Close())
	}
	for key := range keys {
		if got := seen[fmt.Sprint(key)]; got != rounds {
			t.Fatalf("key %d came %d times", key, got)
		}
	}
}

func TestADamagedBlockIsNoticed(t *testing.T) {
	dir := t.TempDir()
	file := &File{Dir: func() (string, error) { return dir, nil }}
	defer file.Close()
	extent, err := file.Write([]byte("rows"))
	must.Succeed(t, err)
	_, err = file.file.WriteAt([]byte("c"), 0)
	must.Succeed(t, err)
	if _, err := file.Read(extent); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
