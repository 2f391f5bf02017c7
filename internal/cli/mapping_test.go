package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

func TestTwoDatabasesShareOneTarget(t *testing.T) {
	eu := newPipeline(t)
	us := eu.beside("CREATE TABLE orders (id serial PRIMARY KEY, note text); INSERT INTO orders (note) VALUES ('us'), ('us')")
	const toEU, toUS = " --map-schema public=eu ", " --map-table orders=eu.us_orders "
	offline := func(p *pipeline, line string) string {
		return line + " --source " + p.source.URL + " --target " + p.target.URL
	}
	eu.stream("")
	us.stream("")
	eu.applyAll(toEU).Exits(exitOK)
	us.run("doctor SOURCE TARGET --evolve"+toEU).Exits(exitFound, "eu.orders belongs to sink")
	us.applyAll(toEU).Exits(exitFailed, "eu.orders belongs to sink")
	us.applyAll(toUS+"--map-schema pubilc=us").Exits(exitOK, "check their spelling")
	equal(t, "the rows", eu.target.Query(t, "SELECT note FROM eu.orders; SELECT count(*) FROM eu.us_orders"), "first\n2")
	eu.run("position TARGET").Exits(exitOK, "eu.items,eu.orders")
	eu.run("doctor SOURCE TARGET" + toEU).Exits(exitOK)
	start(t, offline(us, "verify"+toUS)).Exits(exitOK)
	start(t, offline(us, "verify --ready"+toUS)).Exits(exitUsage, "mapped")

	eu.target.Exec(t, "CREATE SEQUENCE orders_id_seq; CREATE SEQUENCE eu.numbers OWNED BY eu.us_orders.id")
	start(t, offline(us, "sequences"+toUS)).Exits(exitOK)
	equal(t, "the sequences", eu.target.Query(t, "SELECT nextval('eu.numbers'), nextval('orders_id_seq')"), "3|1")

	for _, changed := range []string{"", "--map-schema public=us", toEU + "--map-table items=eu.things"} {
		eu.applyAll(changed).Exits(exitFailed, "has the source's public.items in eu.items", "--map-schema")
	}
	eu.run("doctor SOURCE TARGET").Exits(exitFound, "has the source's public.items in eu.items", "--map-schema")

	eu.target.Exec(t, "DELETE FROM eu.orders")
	start(t, offline(eu, "verify"+toEU)).Exits(exitFound, "public.orders")
	eu.source.Exec(t, "UPDATE orders SET note = 'second'")
	eu.applyAll(toEU).Exits(exitBroken, "snapshot --tables public.orders", "--repair eu.orders")
	eu.run("snapshot --tables *s --exclude i*").Exits(exitOK, "public.orders").Omits("public.items")
	eu.applyAll(toEU+"--repair orders").Exits(exitFailed, "write eu.orders in place of")
	eu.applyAll(toEU + "--repair eu.orders").Exits(exitOK)
	start(t, offline(eu, "verify"+toEU)).Exits(exitOK)

	eu.target.Exec(t, "ALTER TABLE eu.orders ALTER note TYPE varchar(6)")
	eu.source.Exec(t, "INSERT INTO orders VALUES (2, 'third')")
	eu.run("apply TARGET" + toEU).Await("--accept-loss eu.orders.note").Stop()
	eu.run("apply TARGET --accept-loss eu.orders.note --until " + eu.source.LSN(t) + toEU).Exits(exitOK)
	eu.run("tail --tables *s --exclude it?ms --until "+eu.source.LSN(t)).Exits(exitOK, "third").Omits("items")

	for flags, want := range map[string]string{
		toEU + "--ddl":                             "neither --map-schema",
		"--map-schema public":                      "takes pairs",
		"--map-schema a=b,a=c":                     "two names",
		"--map-schema public=unbottle":             "--map-schema: the schema",
		"--map-table a=c,b=c":                      "would both be public.c",
		"--map-table a=" + strings.Repeat("x", 64): "1 to 63 bytes",
	} {
		eu.run("apply TARGET "+flags).Exits(exitUsage, want)
	}
}

func TestASinkRefusesAConsumerThatDoesNotSuitIt(t *testing.T) {
	p := newPipeline(t)
	p.stream("")
	for _, test := range []struct {
		config consumer.Config
		ddl    bool
		want   string
	}{
		{consumer.Config{Group: "g"}, false, "has a Group"},
		{consumer.Config{OnStale: consumer.StaleWait}, false, "by itself"},
		{consumer.Config{SchemaChanges: true}, false, "would ignore them"},
		{consumer.Config{}, true, "delivers the DDL"},
		{consumer.Config{SchemaChanges: true, Exclude: []string{"items"}}, true, "the whole database"},
	} {
		test.config.Registry, test.config.Namespace = "kafka://"+p.brokers, p.name
		c, err := consumer.Open(t.Context(), test.config)
		require.NoError(t, err)
		err = pgsink.Mirror(t.Context(), pgsink.Config{Target: p.target.URL, Name: "s", Source: c, Until: 1}, pgsink.MirrorOptions{DDL: test.ddl})
		c.Close()
		require.ErrorContains(t, err, test.want)
	}
}
