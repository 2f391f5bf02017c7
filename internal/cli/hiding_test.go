package cli

import (
	"strings"
	"testing"
)

func TestCommandsTakeHiddenColumns(t *testing.T) {
	p := newPipeline(t)
	p.source.Exec(t, "ALTER TABLE items ADD price int")
	hiding := " --exclude-columns items.price --hash-columns *.note --hash-key " + strings.Repeat("longer-than-a-block", 4)
	producer := p.stream(hiding)
	p.run("apply TARGET --evolve --until " + p.source.LSN(t)).Exits(exitOK)
	both := " --source " + p.source.URL + " --target " + p.target.URL
	start(t, "verify"+both+hiding).Exits(exitOK, "Equal: 2 tables, 1 row.")
	start(t, "verify"+both+hiding+"!").Exits(exitFound, "1 changed").Omits("first")
	start(t, "verify"+both).Exits(exitFound, "the target has no column price")
	start(t, "verify --ready"+both+hiding).Exits(exitUsage, "leave out --ready")
	p.run("doctor SOURCE TARGET" + hiding).Exits(exitOK)
	p.run("doctor SOURCE --ddl"+hiding).Exits(exitUsage, "while DDL is carried")
	producer.Stop().Exits(exitOK)
	p.produce("--exclude-columns=").Exits(exitUsage, "--exclude-columns is empty")
	p.produce("--exclude-columns price").Exits(exitUsage, "not a column pattern")
	p.produce(hiding+" --reveal-columns items.price").Exits(exitUsage, "both hidden and revealed")
}
