SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.audit (
    id bigint NOT NULL,
    "time" double precision NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    changes text NOT NULL
);
CREATE TABLE public.daily_team_usage (
    day text NOT NULL,
    team text NOT NULL,
    model text NOT NULL,
    backend text NOT NULL,
    requests bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cached_input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost_usd double precision NOT NULL,
    estimated_requests bigint NOT NULL,
    unpriced_requests bigint NOT NULL
);
CREATE TABLE public.daily_usage (
    day text NOT NULL,
    team text NOT NULL,
    key text NOT NULL,
    "user" text NOT NULL,
    model text NOT NULL,
    backend text NOT NULL,
    key_id text NOT NULL,
    requests bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cached_input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost_usd double precision NOT NULL,
    estimated_requests bigint NOT NULL,
    unpriced_requests bigint NOT NULL
);
CREATE TABLE public.installation (
    secret text NOT NULL
);
CREATE TABLE public.keys (
    name text NOT NULL,
    team text,
    settings text NOT NULL,
    secrets text NOT NULL,
    created double precision NOT NULL
);
CREATE TABLE public.requests (
    id bigint NOT NULL,
    "time" double precision NOT NULL,
    request_id text NOT NULL,
    key text,
    key_id text,
    team text,
    "user" text,
    model text,
    status integer NOT NULL,
    fields text NOT NULL
);
CREATE SEQUENCE public.requests_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.requests_id_seq OWNED BY public.requests.id;
CREATE TABLE public.response_items (
    response_id text NOT NULL,
    owner text NOT NULL,
    id text NOT NULL,
    body bytea
);
CREATE TABLE public.responses (
    id text NOT NULL,
    owner text NOT NULL,
    expires double precision NOT NULL,
    model text NOT NULL,
    issuer text,
    body bytea NOT NULL,
    conversation bytea
);
CREATE TABLE public.teams (
    name text NOT NULL,
    settings text NOT NULL,
    created double precision NOT NULL
);
CREATE TABLE public.writers (
    name text NOT NULL,
    batch bigint NOT NULL,
    "time" double precision NOT NULL
);
ALTER TABLE ONLY public.requests ALTER COLUMN id SET DEFAULT nextval('public.requests_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('0002');
INSERT INTO public.audit VALUES (1, 1798566941.9383419, 'manager', 'create', 'team', 'équipe', '{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}');
INSERT INTO public.audit VALUES (2, 1798566941.951284, 'manager', 'create', 'key', 'ci', '{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}');
INSERT INTO public.audit VALUES (3, 1798566941.9604437, 'manager', 'rotate', 'key', 'ci', '{"grace":3153600000.0}');
INSERT INTO public.audit VALUES (4, 1798566941.9687378, 'manager', 'create', 'key', 'gone', '{}');
INSERT INTO public.audit VALUES (5, 1798566941.9767165, 'manager', 'revoke', 'key', 'gone', '{}');
INSERT INTO public.daily_team_usage VALUES ('2026-12-29', '', '', '', 1, 0, 0, 0, 0, 0, 0);
INSERT INTO public.daily_team_usage VALUES ('2026-12-29', '', 'm', 'b', 1, 10, 0, 2, 1, 0, 0);
INSERT INTO public.daily_team_usage VALUES ('2026-12-29', 'équipe', 'm', 'b', 3, 30, 0, 6, 3, 0, 0);
INSERT INTO public.daily_usage VALUES ('2026-12-29', '', '', '', '', '', '', 1, 0, 0, 0, 0, 0, 0);
INSERT INTO public.daily_usage VALUES ('2026-12-29', '', 'reader', '', 'm', 'b', '', 1, 10, 0, 2, 1, 0, 0);
INSERT INTO public.daily_usage VALUES ('2026-12-29', 'équipe', 'ci', '', 'm', 'b', '1798566941.949410', 1, 10, 0, 2, 1, 0, 0);
INSERT INTO public.daily_usage VALUES ('2026-12-29', 'équipe', 'ci', 'ann', 'm', 'b', '1798566941.949410', 2, 20, 0, 4, 2, 0, 0);
INSERT INTO public.installation VALUES ('79c8d4127e9e05e833741fe5bcb60aef9b3cbad2530416d3f6b453e8ae1f39fe');
INSERT INTO public.keys VALUES ('ci', 'équipe', '{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}', '{"388144279a1de1c4760a83e89480259f39f2c477cb60ecabeffa5974d66f7c3e":4952166941.957643,"2314eb3eb3ee1ef98b8d3c3eadf8d8469830c1e1db405f6e8307cf805c31ae3a":null}', 1798566941.9494102);
INSERT INTO public.requests VALUES (1, 1798566941.9824371, '23964feba0b253042f8ec57b905a360f', 'ci', '1798566941.949410', 'équipe', 'ann', 'm', 200, '{"key": "ci", "team": "équipe", "time": 1798566941.9824371, "user": "ann", "model": "m", "route": "/v1/chat/completions", "tried": [{"error": null, "status": 200, "backend": "b"}], "client": "127.0.0.1", "key_id": "1798566941.949410", "status": 200, "backend": "b", "attempts": 1, "cost_usd": 1.0, "request_id": "23964feba0b253042f8ec57b905a360f", "duration_ms": 1.7, "input_tokens": 10, "output_tokens": 2}');
INSERT INTO public.requests VALUES (2, 1798566941.9842384, 'ff6b056f6f7e06bd8db11924936b0be1', 'ci', '1798566941.949410', 'équipe', 'ann', 'm', 200, '{"key": "ci", "team": "équipe", "time": 1798566941.9842384, "user": "ann", "model": "m", "route": "/v1/chat/completions", "tried": [{"error": null, "status": 200, "backend": "b"}], "client": "127.0.0.1", "key_id": "1798566941.949410", "status": 200, "backend": "b", "attempts": 1, "cost_usd": 1.0, "request_id": "ff6b056f6f7e06bd8db11924936b0be1", "duration_ms": 1.0, "input_tokens": 10, "output_tokens": 2}');
INSERT INTO public.requests VALUES (3, 1798566941.9849415, '258b6bfa5029dcae26f53b8dd5fcc746', NULL, '', NULL, NULL, NULL, 401, '{"time": 1798566941.9849415, "error": "invalid_api_key", "route": "/v1/chat/completions", "tried": [], "client": "127.0.0.1", "key_id": "", "status": 401, "request_id": "258b6bfa5029dcae26f53b8dd5fcc746", "duration_ms": 0.1}');
INSERT INTO public.requests VALUES (4, 1798566941.9950573, '351f4ed52ecaef47d3f15057418b4fc1', 'ci', '1798566941.949410', 'équipe', NULL, 'm', 200, '{"key": "ci", "team": "équipe", "time": 1798566941.9950573, "model": "m", "route": "/v1/responses", "tried": [{"error": null, "status": 200, "backend": "b"}], "client": "127.0.0.1", "key_id": "1798566941.949410", "status": 200, "backend": "b", "attempts": 1, "cost_usd": 1.0, "request_id": "351f4ed52ecaef47d3f15057418b4fc1", "duration_ms": 9.5, "input_tokens": 10, "output_tokens": 2}');
INSERT INTO public.requests VALUES (5, 1798566942.0017836, 'a6900aeca3ce61eed93bb78c090602a6', 'reader', '', NULL, NULL, 'm', 200, '{"key": "reader", "time": 1798566942.0017836, "model": "m", "route": "/v1/responses", "tried": [{"error": null, "status": 200, "backend": "b"}], "client": "127.0.0.1", "key_id": "", "status": 200, "backend": "b", "attempts": 1, "cost_usd": 1.0, "request_id": "a6900aeca3ce61eed93bb78c090602a6", "duration_ms": 5.7, "input_tokens": 10, "output_tokens": 2}');
INSERT INTO public.response_items VALUES ('resp_gwb9bfe03cb1ff35a67fa778bd', 'ci	1798566941.949410', 'msg_cdfc31facec20f697b026475', '\x7b226964223a226d73675f636466633331666163656332306636393762303236343735222c2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f207468657265222c22616e6e6f746174696f6e73223a5b5d2c226c6f6770726f6273223a5b5d7d5d7d');
INSERT INTO public.response_items VALUES ('resp_gw676b2b2dbebe46b6ba3d13e0', 'reader	b34bc16723ab2001e6877bea54a8c01c5cc121df483cdfb4cdaf5a3b9274fbf3', 'msg_ea411e3220d57a8ba80fb810', '\x7b226964223a226d73675f656134313165333232306435376138626138306662383130222c2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f207468657265222c22616e6e6f746174696f6e73223a5b5d2c226c6f6770726f6273223a5b5d7d5d7d');
INSERT INTO public.responses VALUES ('resp_gwb9bfe03cb1ff35a67fa778bd', 'ci	1798566941.949410', 4952166941.991896, 'm', NULL, '\x7b226964223a22726573705f6777623962666530336362316666333561363766613737386264222c226f626a656374223a22726573706f6e7365222c22637265617465645f6174223a313739383536363934312c22737461747573223a22636f6d706c65746564222c226d6f64656c223a227365727665642d6d6f64656c222c226f7574707574223a5b7b226964223a226d73675f636466633331666163656332306636393762303236343735222c2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f207468657265222c22616e6e6f746174696f6e73223a5b5d2c226c6f6770726f6273223a5b5d7d5d7d5d2c226572726f72223a6e756c6c2c22696e636f6d706c6574655f64657461696c73223a6e756c6c2c227573616765223a7b22696e7075745f746f6b656e73223a31302c22696e7075745f746f6b656e735f64657461696c73223a7b226361636865645f746f6b656e73223a302c2263616368655f77726974655f746f6b656e73223a307d2c226f75747075745f746f6b656e73223a322c226f75747075745f746f6b656e735f64657461696c73223a7b22726561736f6e696e675f746f6b656e73223a307d2c22746f74616c5f746f6b656e73223a31327d2c2273746f7265223a747275652c22696e737472756374696f6e73223a6e756c6c2c226d61785f6f75747075745f746f6b656e73223a322c226d65746164617461223a7b7d2c22706172616c6c656c5f746f6f6c5f63616c6c73223a747275652c22726561736f6e696e67223a6e756c6c2c2274656d7065726174757265223a6e756c6c2c2274657874223a7b22666f726d6174223a7b2274797065223a2274657874227d7d2c22746f6f6c5f63686f696365223a226175746f222c22746f6f6c73223a5b5d2c22746f705f70223a6e756c6c2c2270726576696f75735f726573706f6e73655f6964223a6e756c6c7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a22412073746f7279227d2c7b226964223a226d73675f636466633331666163656332306636393762303236343735222c2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f207468657265222c22616e6e6f746174696f6e73223a5b5d2c226c6f6770726f6273223a5b5d7d5d7d5d');
INSERT INTO public.responses VALUES ('resp_gw676b2b2dbebe46b6ba3d13e0', 'reader	b34bc16723ab2001e6877bea54a8c01c5cc121df483cdfb4cdaf5a3b9274fbf3', 4952166942.000608, 'm', NULL, '\x7b226964223a22726573705f6777363736623262326462656265343662366261336431336530222c226f626a656374223a22726573706f6e7365222c22637265617465645f6174223a313739383536363934312c22737461747573223a22636f6d706c65746564222c226d6f64656c223a227365727665642d6d6f64656c222c226f7574707574223a5b7b226964223a226d73675f656134313165333232306435376138626138306662383130222c2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f207468657265222c22616e6e6f746174696f6e73223a5b5d2c226c6f6770726f6273223a5b5d7d5d7d5d2c226572726f72223a6e756c6c2c22696e636f6d706c6574655f64657461696c73223a6e756c6c2c227573616765223a7b22696e7075745f746f6b656e73223a31302c22696e7075745f746f6b656e735f64657461696c73223a7b226361636865645f746f6b656e73223a302c2263616368655f77726974655f746f6b656e73223a307d2c226f75747075745f746f6b656e73223a322c226f75747075745f746f6b656e735f64657461696c73223a7b22726561736f6e696e675f746f6b656e73223a307d2c22746f74616c5f746f6b656e73223a31327d2c2273746f7265223a747275652c22696e737472756374696f6e73223a6e756c6c2c226d61785f6f75747075745f746f6b656e73223a322c226d65746164617461223a7b7d2c22706172616c6c656c5f746f6f6c5f63616c6c73223a747275652c22726561736f6e696e67223a6e756c6c2c2274656d7065726174757265223a6e756c6c2c2274657874223a7b22666f726d6174223a7b2274797065223a2274657874227d7d2c22746f6f6c5f63686f696365223a226175746f222c22746f6f6c73223a5b5d2c22746f705f70223a6e756c6c2c2270726576696f75735f726573706f6e73655f6964223a6e756c6c7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a22412073746f7279227d2c7b226964223a226d73675f656134313165333232306435376138626138306662383130222c2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f207468657265222c22616e6e6f746174696f6e73223a5b5d2c226c6f6770726f6273223a5b5d7d5d7d5d');
INSERT INTO public.teams VALUES ('équipe', '{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}', 1798566941.936298);
INSERT INTO public.writers VALUES ('4275ab5d6329e8d5', 1, 1798566942.0050735);
SELECT pg_catalog.setval('public.requests_id_seq', 5, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.daily_team_usage
    ADD CONSTRAINT daily_team_usage_pkey PRIMARY KEY (day, team, model, backend);
ALTER TABLE ONLY public.daily_usage
    ADD CONSTRAINT daily_usage_pkey PRIMARY KEY (day, team, key, "user", model, backend, key_id);
ALTER TABLE ONLY public.installation
    ADD CONSTRAINT installation_pkey PRIMARY KEY (secret);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.response_items
    ADD CONSTRAINT response_items_pkey PRIMARY KEY (response_id, owner, id);
ALTER TABLE ONLY public.responses
    ADD CONSTRAINT responses_pkey PRIMARY KEY (id, owner);
ALTER TABLE ONLY public.teams
    ADD CONSTRAINT teams_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.writers
    ADD CONSTRAINT writers_pkey PRIMARY KEY (name);
CREATE INDEX ix_daily_usage_key ON public.daily_usage USING btree (key, day);
CREATE INDEX ix_keys_team ON public.keys USING btree (team);
CREATE INDEX ix_requests_failed ON public.requests USING btree ("time") WHERE (status >= 400);
CREATE INDEX ix_requests_key ON public.requests USING btree (key, "time");
CREATE INDEX ix_requests_request_id ON public.requests USING btree (request_id);
CREATE INDEX ix_requests_time ON public.requests USING btree ("time");
CREATE INDEX ix_requests_user ON public.requests USING btree ("user", "time") WHERE ("user" IS NOT NULL);
CREATE INDEX ix_response_items_id ON public.response_items USING btree (id);
CREATE INDEX ix_responses_expires ON public.responses USING btree (expires);
