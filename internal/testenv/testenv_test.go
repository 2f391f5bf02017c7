package testenv_test

import (
	"regexp"
	"testing"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestNamespacesAreValidAndDistinct(t *testing.T) {
	first, second := testenv.Namespace(t), testenv.Namespace(t)
	if first == second || !regexp.MustCompile(`^[a-z0-9-]+$`).MatchString(first) {
		t.Errorf("got namespaces %q and %q", first, second)
	}
}
