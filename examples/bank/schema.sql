-- Money only moves, so the balances add up to zero after every transaction.
CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0);
INSERT INTO accounts SELECT generate_series(1, 100);

-- Every transaction counts itself, which shows one that is missing or repeated.
CREATE TABLE counter (id int PRIMARY KEY, transfers int NOT NULL);
INSERT INTO counter VALUES (1, 0);

CREATE PROCEDURE transfer(payer int, payee int, amount bigint) LANGUAGE sql AS $$
    UPDATE counter SET transfers = transfers + 1;
    UPDATE accounts SET balance = balance - amount WHERE id = payer;
    UPDATE accounts SET balance = balance + amount WHERE id = payee;
$$;
