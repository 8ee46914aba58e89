"""The least that any service of this kind can cost: FastAPI, asyncpg and one INSERT."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
from fastapi import FastAPI, Request
from pydantic import BaseModel


class Turn(BaseModel):
    input: Any
    output: Any


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with asyncpg.create_pool(os.environ["FLOOR_DATABASE_URL"]) as pool:
        await pool.execute("CREATE TABLE turns (id bigserial PRIMARY KEY, session text, body text)")
        app.state.pool = pool
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/readyz")
async def is_ready() -> bool:
    return True


@app.post("/api/sessions/{sid}/turns", status_code=201)
async def record(request: Request, sid: str, turn: Turn) -> dict[str, int]:
    insert = "INSERT INTO turns (session, body) VALUES ($1, $2) RETURNING id"
    return {"id": await request.app.state.pool.fetchval(insert, sid, turn.model_dump_json())}
