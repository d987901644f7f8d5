package tests

import (
	"strings"
	"testing"
)

func TestTheWarehouseExampleReloadsADay(t *testing.T) {
	w := newWorkspace(t)
	w.copyJobs()
	const job, customers = "jobs/warehouse.yaml", "jobs/data/warehouse/customers.csv"
	want := `{"city":"Oslo","amount":5.00}` + "\n" + `{"city":"Rome","amount":120.10}` + "\n"
	if got := w.run(job).expect(0).stdout; got != want {
		t.Errorf("the first run gave\n%s", got)
	}
	w.write(customers, strings.Replace(w.read(customers), "Oslo", "Bern", 1))
	if got := w.run(job).expect(0).stdout; got != strings.Replace(want, "Oslo", "Bern", 1) {
		t.Errorf("the second run gave\n%s", got)
	}
}
