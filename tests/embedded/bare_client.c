/* This is linked with all of the client and nothing else, to show which libraries that needs. */
int main(void)
{
    return 0;
}
