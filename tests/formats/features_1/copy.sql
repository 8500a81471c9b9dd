BEGIN TRANSACTION;
CREATE TABLE "_dataraft_runs" (format INTEGER NOT NULL, table_name TEXT NOT NULL, table_mark TEXT NOT NULL, product TEXT NOT NULL,
    run_id TEXT NOT NULL, is_owner INTEGER NOT NULL, row_count BIGINT NOT NULL, committed_at TEXT NOT NULL,
    PRIMARY KEY (table_name, table_mark, product, run_id));
INSERT INTO "_dataraft_runs" VALUES(1,'orders','e3d856bce0f84887bb1d05f244cc305d','orders','20270104T103615-b8a820db7f',1,3,'2027-01-04T10:36:15.222757+00:00');
INSERT INTO "_dataraft_runs" VALUES(1,'orders','e3d856bce0f84887bb1d05f244cc305d','orders','release ["1-bd1e53e9", 3, 1]',1,1,'2027-01-04T10:36:15.222757+00:00');
INSERT INTO "_dataraft_runs" VALUES(1,'orders','e3d856bce0f84887bb1d05f244cc305d','orders','20270104T103615-10a6dba2f7',1,0,'2027-01-04T10:36:15.274047+00:00');
INSERT INTO "_dataraft_runs" VALUES(1,'orders','e3d856bce0f84887bb1d05f244cc305d','orders','release ["2-ba841740", 2, 3]',1,3,'2027-01-04T10:36:15.274047+00:00');
INSERT INTO "_dataraft_runs" VALUES(1,'orders','e3d856bce0f84887bb1d05f244cc305d','orders','20270104T103615-1897bfc1e5',1,0,'2027-01-04T10:36:15.349855+00:00');
INSERT INTO "_dataraft_runs" VALUES(1,'orders','e3d856bce0f84887bb1d05f244cc305d','orders','release ["3-326446d3", 1, 5]',1,5,'2027-01-04T10:36:15.349855+00:00');
CREATE TABLE "orders" ("id" INTEGER, "at" INTEGER, "kg" INTEGER, CHECK ('dataraft:e3d856bce0f84887bb1d05f244cc305d' <> ''));
INSERT INTO "orders" VALUES(1,1,5);
CREATE INDEX "dataraft_f5c70d4644b04ad28112672fc3160eec" ON "orders" ("id");
COMMIT;
