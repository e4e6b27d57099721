from genrecon.cli.main import app

app(prog_name="genrecon")
