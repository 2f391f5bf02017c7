package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

const (
	yen   = "ja_JP.UTF-8"
	euros = "de_DE.UTF-8"
)

// postgresWithLocales starts a server that knows yen and euros. Linux has few
// locales until they are compiled.
func postgresWithLocales(t *testing.T) *pgserver.Server {
	testenv.NeedsServer(t)
	if runtime.GOOS == "linux" {
		// The server's account could not reach the test's own temporary folder.
		dir, err := os.MkdirTemp("", "unbottle-locales-")
		require.NoError(t, err)
		t.Cleanup(func() { os.RemoveAll(dir) })
		require.NoError(t, os.Chmod(dir, 0o755))
		for _, locale := range []string{yen, euros} {
			out, err := exec.Command("localedef", "-i", locale[:5], "-f", "UTF-8", filepath.Join(dir, locale)).CombinedOutput()
			require.NoError(t, err, "%s\ninstall the sources of the C library's locales", out)
		}
		t.Setenv("LOCPATH", dir)
	}
	return testenv.Postgres(t, nil)
}

func setLocale(t *testing.T, db *testenv.DB, locale string) {
	db.Exec(t, fmt.Sprintf("ALTER DATABASE %s SET lc_monetary = '%s'", db.Name, locale))
}

func TestMoneyKeepsItsWorthOrStopsThePipeline(t *testing.T) {
	server := postgresWithLocales(t)
	const accept = "&lc_monetary=C"
	between := func(t *testing.T, sourceLocale, targetLocale string) (p *pipeline, verify string) {
		p = newPipeline(t)
		p.source, p.target = testenv.DatabaseOn(t, server), testenv.DatabaseOn(t, server)
		setLocale(t, p.source, sourceLocale)
		setLocale(t, p.target, targetLocale)
		p.source.Exec(t, shopSchema+"CREATE TABLE prices (id int PRIMARY KEY, price money); INSERT INTO prices VALUES (1, 1500)")
		return p, "verify --source " + p.source.URL + " --target " + p.target.URL
	}
	apply := func(p *pipeline) string { return "apply TARGET --evolve --until " + p.source.LSN(p.t) }
	const price = "SELECT price::numeric FROM prices"

	t.Run("yen on the source", func(t *testing.T) {
		p, verify := between(t, yen, "C")
		const refusal = `public.prices holds money, which the stream carries with 2 decimals, but the source has lc_monetary "ja_JP`
		p.run("doctor SOURCE").Exits(exitFound, refusal)
		p.produce("").Exits(exitFailed, refusal, "add lc_monetary=C")
		require.Empty(t, p.source.Query(t, "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"))

		source, target := p.source, p.target
		p.source = &testenv.DB{URL: source.URL + accept}
		p.stream("")
		p.run(apply(p)).Exits(exitOK)
		start(t, "verify --source "+p.source.URL+" --target "+p.target.URL).Exits(exitFound, "Different: 1 of 3", `"$" with 2 decimals`)
		setLocale(t, p.target, yen)
		start(t, verify).Exits(exitOK)
		require.Equal(t, "1500", p.target.Query(t, price))

		source.Exec(t, "UPDATE prices SET price = 7")
		p.run(apply(p)).Exits(exitFailed, "add lc_monetary=C to the target's")
		p.target = &testenv.DB{URL: target.URL + accept}
		p.run(apply(p)).Exits(exitOK)
		require.Equal(t, "7", target.Query(t, price))
	})
	t.Run("yen on the target", func(t *testing.T) {
		p, verify := between(t, "C", yen)
		p.stream("")
		p.run(apply(p)).Exits(exitFailed, "public.prices holds money", "the target has", "ALTER DATABASE")
		setLocale(t, p.target, "C")
		p.run(apply(p)).Exits(exitOK)
		require.Equal(t, "1500.00", p.target.Query(t, price))
		start(t, verify).Exits(exitOK)
	})
	t.Run("another currency of two decimals", func(t *testing.T) {
		p, verify := between(t, euros, "C")
		p.stream("")
		p.run(apply(p)).Exits(exitOK)
		require.Equal(t, "1500.00", p.target.Query(t, price))
		start(t, verify).Exits(exitFound, "Different: 1 of 3", "the source reads money by", `"$" with 2 decimals`)
		setLocale(t, p.target, euros)
		start(t, verify).Exits(exitOK)
	})
}
