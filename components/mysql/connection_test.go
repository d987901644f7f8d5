package mysql

import (
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components"
)

func routesOf(url string) ([]route, error) {
	c := Connection{Endpoint: components.Endpoint{URLs: []components.URL{components.URL(url)}}}
	return c.routes()
}

func TestPasswordInURL(t *testing.T) {
	for _, url := range []string{
		"jdbc:mysql://localhost:3306?user=app&password=p@ss",
		"jdbc:mariadb://localhost,[::1]:3307/db?user=app&password=p@ss",
		"mysql://app:p@ss@localhost/db",
	} {
		routes, err := routesOf(url)
		if err != nil {
			t.Fatalf("%s: %v", url, err)
		}
		if got := routes[0].config; got.Addr != "localhost:3306" || got.User != "app" || got.Passwd != "p@ss" {
			t.Errorf("%s: got %s:%s at %s", url, got.User, got.Passwd, got.Addr)
		}
	}
}

// A host, a database and a parameter's name are quoted in errors.
func TestMisplacedPasswordIsRefused(t *testing.T) {
	for _, url := range []string{
		"mysql://app:canary/x@localhost/db",
		"mysql://app:12/canary@localhost/db",
		"mysql://app:12?canary@localhost/db",
		"mysql://localhost/db?password=a&canary",
		"jdbc:mysql://localhost/db;user=app;password=canary",
		"jdbc:mysql://localhost/db&password=canary",
		"jdbc:mysql://(host=localhost,user=app,password=canary)/db",
	} {
		if _, err := routesOf(url); err == nil || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s: got %v", url, err)
		}
	}
}
