// Package java_test shows that stock Java clients can read what unbottle writes.
package java_test

import (
	"bytes"
	"context"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/testenv"
)

//go:embed pom.xml
var pom []byte

func TestMain(m *testing.M) { testenv.Main(m) }

// stockReader runs the Java program and returns the lines that it prints.
func stockReader(t *testing.T, args ...string) []string {
	t.Helper()
	java, classpath := testenv.Java(t), testenv.Classpath(t, pom)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	flags := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-cp", classpath, "StockReader.java"}
	cmd := exec.CommandContext(ctx, java, append(flags, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("StockReader %s: %v\n%s", args[0], err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func checkLines(t *testing.T, got, want []string) {
	t.Helper()
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestStockReaderCompilesWithoutWarnings(t *testing.T) {
	t.Parallel()
	// Only the launcher of javac would expand the wildcard.
	found, err := filepath.Glob(testenv.Classpath(t, pom))
	require.NoError(t, err)
	jars := strings.Join(found, string(filepath.ListSeparator))
	javac := exec.CommandContext(t.Context(), testenv.Java(t), "-XX:TieredStopAtLevel=1", "-m", "jdk.compiler/com.sun.tools.javac.Main",
		"-Xlint:all", "-Werror", "-encoding", "UTF-8", "-cp", jars, "-d", t.TempDir(), "StockReader.java")
	if out, err := javac.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestGoldenBytes(t *testing.T) {
	t.Parallel()
	stamp := func(seq, table string) string {
		return "(stamp=(epoch=7 xid=4000000000 commit_lsn=97500059720 commit_time=2023-11-14T22:13:20.000001Z seq=" + seq +
			" total=9 table_counts={" + table + "=9})"
	}
	const awkward = "(id=1 flag=false real=NaN double=0x1.52d02c7e14af6p76 free='Infinity' text='' raw=0x mood='')"
	const exact = "ROW.clock='24:00:00' ROW.day='infinity' ROW.double='9.999999999999999e+22' ROW.instant='-infinity' " +
		"ROW.ints='[0:1]={7,8}' ROW.local='294276-12-31 23:59:59.999999' ROW.price='NaN' ROW.real='NaN' ROW.texts='{{a},{b}}'"

	checkLines(t, stockReader(t, "files", "../../internal/format/rowcodec/testdata/v1"), []string{
		"my_shop.public.every_type (id=1 exact={}) " + stamp("0", "public.every_type") + " op='c' key_change=false " +
			"after=(id=1 flag=true small=-32768 big=9223372036854775807 real=0.1 double=1.5E-7 " +
			"price=-999999999999999999999999999999999999.99 free='1.000' text='café' raw=0x00ff " +
			"uuid=00112233-4455-6677-8899-aabbccddeeff day=-0043-03-15 clock=23:59:59.999999 local=1969-12-31T23:59:59.500 " +
			`instant=2024-02-29T12:00:00.000001Z ints=[1 null -3] texts=['plain' 'a "b"' '' 'NULL' null] mood='so so') ` +
			"key_only=false unchanged=[] exact={})",
		"my_shop.public.every_type (id=1 exact={}) " + stamp("1", "public.every_type") + " op='u' key_change=false " +
			"before=" + awkward + " after=" + awkward + " key_only=false unchanged=[] " +
			"exact={" + strings.ReplaceAll(exact, "ROW", "after") + " " + strings.ReplaceAll(exact, "ROW", "before") + "})",
		"my_shop.public.record null " + stamp("0", "public.record") +
			" op='c' key_change=false after=() key_only=false unchanged=[] exact={})",
		"my_shop.record.string (_x31st=1 exact={_x65xact='infinity'}) " + stamp("0", "record.string") + " op='u' key_change=false " +
			"after=(_x31st=1 a_x20b='space' a_x5Fx20b='escape') key_only=false unchanged=['_xC3_xA9'] exact={after.exact='infinity'})",
		"my_shop.public.orders (id=1 exact={}) (stamp=(epoch=7 xid=0 commit_lsn=97500059720 commit_time=2023-11-14T22:13:20.000001Z " +
			"seq=0 total=0 table_counts={}) op='r' key_change=false after=(id=1 price=9.99 note='first') key_only=false unchanged=[] exact={})",
		"my_shop.public.orders (id=2 exact={}) " + stamp("1", "public.orders") +
			" op='c' key_change=false after=(id=2 price=1.28) key_only=false unchanged=[] exact={})",
		"my_shop.public.orders (id=1 exact={}) " + stamp("2", "public.orders") +
			" op='u' key_change=false after=(id=1 price=-1.28) key_only=false unchanged=['note'] exact={})",
		"my_shop.public.orders (id=1 exact={}) " + stamp("3", "public.orders") +
			" op='d' key_change=true before=(id=1) key_only=true unchanged=[] exact={})",
		"my_shop.public.orders (id=3 exact={}) " + stamp("4", "public.orders") +
			" op='c' key_change=true after=(id=3) key_only=false unchanged=['note'] exact={after.price='NaN'})",
		"my_shop.public.orders null " + stamp("5", "public.orders") + " op='t' key_change=false key_only=false unchanged=[] exact={})",
	})
}

func TestSchemaEvolution(t *testing.T) {
	t.Parallel()
	// schema returns a file that holds the value schema of a table with these columns.
	schema := func(columns ...unbottle.Column) string {
		e, err := rowcodec.NewEncoder("shop", &unbottle.Table{TableName: unbottle.TableName{Schema: "public", Name: "orders"}, Columns: columns})
		if err != nil {
			t.Fatal(err)
		}
		file := filepath.Join(t.TempDir(), "value.avsc")
		if err := os.WriteFile(file, []byte(e.ValueSchema().JSON), 0o600); err != nil {
			t.Fatal(err)
		}
		return file
	}
	id := unbottle.Column{Name: "id", OID: pgtype.Int4OID, Key: true}
	note := unbottle.Column{Name: "a note", OID: pgtype.TextOID}
	days := unbottle.Column{Name: "days", OID: pgtype.DateArrayOID}
	base := schema(id, note)

	args, want := []string{"compatible"}, []string{}
	for _, next := range []struct{ file, verdict string }{
		{schema(id, note, days), "COMPATIBLE"}, // added
		{schema(id), "COMPATIBLE"},             // dropped
		{schema(days, id), "COMPATIBLE"},       // both
		{schema(), "COMPATIBLE"},
		{schema(unbottle.Column{Name: "id", OID: pgtype.Int8OID}, note), "COMPATIBLE"},
		{schema(unbottle.Column{Name: "id", OID: pgtype.TextOID}, note), "INCOMPATIBLE"},
	} {
		args, want = append(args, base, next.file), append(want, next.verdict)
	}
	checkLines(t, stockReader(t, args...), want)
}
