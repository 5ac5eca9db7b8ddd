-- A journal as the first release wrote it, dumped with sqlite3's iterdump.
BEGIN TRANSACTION;
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    action TEXT NOT NULL,
    code TEXT NOT NULL,
    reason TEXT NOT NULL,
    job_id TEXT
);
INSERT INTO "entries" VALUES(1,'2026-11-01T02:00:00+00:00','job','queued','job-1 queued by a user: retraining on 1 to 2 GPUs','job-1');
INSERT INTO "entries" VALUES(2,'2026-11-01T02:00:00+00:00','job','running','job-1 started on 2 GPUs','job-1');
INSERT INTO "entries" VALUES(3,'2026-11-01T02:00:00+00:00','job','succeeded','job-1 trained v2: better','job-1');
INSERT INTO "entries" VALUES(4,'2026-11-01T02:00:00+00:00','job','queued','job-2 queued by a user: a command on 2 GPUs','job-2');
INSERT INTO "entries" VALUES(5,'2026-11-01T02:00:00+00:00','job','running','job-2 started on 2 GPUs','job-2');
INSERT INTO "entries" VALUES(6,'2026-11-01T02:00:00+00:00','job','queued','job-3 queued by a user: a command on 1 GPU','job-3');
CREATE TABLE facts (name TEXT PRIMARY KEY, value REAL NOT NULL);
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    job TEXT NOT NULL
);
INSERT INTO "jobs" VALUES(1,'job-1','succeeded','{"id":"job-1","state":"succeeded","reason":"trained v2: better","command":null,"min_gpus":1,"max_gpus":2,"upload":null,"submitted":"2026-11-01T02:00:00Z","started":"2026-11-01T02:00:00Z","ended":"2026-11-01T02:00:00Z","attempts":1,"breakdowns":0,"gpus":2,"exit_code":0,"result":{"version":"v2"}}');
INSERT INTO "jobs" VALUES(2,'job-2','running','{"id":"job-2","state":"running","reason":"started on 2 GPUs","command":["python","naïve.py"],"min_gpus":2,"max_gpus":2,"upload":null,"submitted":"2026-11-01T02:00:00Z","started":"2026-11-01T02:00:00Z","ended":null,"attempts":1,"breakdowns":0,"gpus":2,"exit_code":null,"result":null}');
INSERT INTO "jobs" VALUES(3,'job-3','queued','{"id":"job-3","state":"queued","reason":"queued by a user: a command on 1 GPU","command":["true"],"min_gpus":1,"max_gpus":1,"upload":null,"submitted":"2026-11-01T02:00:00Z","started":null,"ended":null,"attempts":0,"breakdowns":0,"gpus":0,"exit_code":null,"result":null}');
CREATE TABLE load (slot INTEGER PRIMARY KEY, rps REAL NOT NULL);
CREATE TABLE marks (name TEXT PRIMARY KEY, time TEXT NOT NULL);
CREATE TABLE overrides (
    id INTEGER PRIMARY KEY,
    ended INTEGER NOT NULL DEFAULT 0,
    override TEXT NOT NULL
);
CREATE TABLE placements (
    gpu TEXT PRIMARY KEY,
    goal TEXT NOT NULL,
    step TEXT,
    host TEXT NOT NULL
);
CREATE TABLE recalls (id INTEGER PRIMARY KEY, recall TEXT NOT NULL);
CREATE INDEX jobs_by_state ON jobs (state, number);
COMMIT;
PRAGMA user_version = 1;
